//! k3s and RKE2 have a containerd of their own, and write its `config.toml` afresh at each start.
//!
//! So that file is only read. tfgpu's runtime goes in a drop-in where it imports those, and otherwise
//! at the end of the template that it is made from.

use super::settings::{DEFAULT_RUNTIME, File, Settings};
use super::{Written, handler};
use crate::engines::{RUNTIME_NAME, Root, Wired, inherit, toml};
use crate::error::{Error, Result};
use strum::{Display, IntoStaticStr};

const DROP_INS: &str = "config-v3.toml.d";
const DROP_IN: &str = "config-v3.toml.d/50-tfgpu.toml";
const TEMPLATE_V3: &str = "config-v3.toml.tmpl";
const TEMPLATE_V2: &str = "config.toml.tmpl";
/// A template that starts with this extends the built-in one.
const BASE: &str = "{{ template \"base\" . }}\n";
const DROP_IN_HEADER: &str = "version = 3\n";
const BEGIN: &str = "\n# tfgpu install rewrites the lines from here to the next such comment.\n";
const END: &str = "# This is the end of tfgpu's lines.\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Rancher {
    K3s,
    Rke2,
}

impl Rancher {
    fn path(self, name: &str) -> String {
        format!("/var/lib/rancher/{self}/agent/etc/containerd/{name}")
    }

    fn generated(self) -> String {
        self.path("config.toml")
    }

    pub fn is_found(self, root: &Root) -> bool {
        match root.path(self.generated()).try_exists() {
            Ok(exists) => exists,
            // Only root may look inside the directory.
            Err(_) => root.path(format!("/var/lib/rancher/{self}")).exists(),
        }
    }

    pub fn drop_ins(self, root: &Root) -> Vec<String> {
        root.list(&self.path(DROP_INS), ".toml")
    }

    /// The file that has tfgpu's lines, or should get them.
    pub fn file(self, root: &Root) -> String {
        let places = [DROP_IN, TEMPLATE_V3, TEMPLATE_V2].map(|name| self.path(name));
        let has_lines = |path: &&String| {
            root.read_if_possible(path)
                .is_some_and(|text| text.contains(BEGIN))
        };
        if let Some(path) = places.iter().find(has_lines) {
            return path.clone();
        }
        let Ok(generated) = File::main(root, &self.generated()) else {
            return self.path(DROP_IN);
        };
        let drop_ins = self.path(DROP_INS);
        if generated
            .import_patterns()
            .iter()
            .any(|pattern| pattern.starts_with(&drop_ins))
        {
            return self.path(DROP_IN);
        }
        // A template of version 3 would hide the admin's older one.
        let has = |name| root.path(self.path(name)).exists();
        if has(TEMPLATE_V3) || (generated.version >= 3 && !has(TEMPLATE_V2)) {
            return self.path(TEMPLATE_V3);
        }
        self.path(TEMPLATE_V2)
    }

    fn settings(self, root: &Root) -> Result<Settings> {
        if root.read(&self.generated())?.is_none() {
            return Err(Error::host(format!("{} is missing", self.generated()))
                .with_remedy(format!("start {self} once, and run this again")));
        }
        Settings::read(root, &self.generated(), None)
    }

    /// What its containerd will have after the next restart.
    pub fn written(self, root: &Root) -> Result<Written> {
        let mut settings = self.settings(root)?;
        let path = self.file(root);
        if let Some(lines) = Parts::of(&root.read(&path)?.unwrap_or_default()).own {
            let document = toml::parse(lines).map_err(|why| root.unusable(&path, &why))?;
            return Ok(Written(settings.runtimes_with(&document)));
        }
        // The generated file may still have lines that were taken out since.
        if root
            .read(&self.generated())?
            .is_some_and(|text| text.contains(BEGIN))
        {
            settings.main.remove_own_runtime();
        }
        Ok(Written(settings.runtimes()))
    }

    pub fn wired(self, root: &Root, current: &str, folder: &str) -> Result<Wired> {
        let path = self.file(root);
        let parts = Parts::of(current);
        let Written(runtimes) = self.written(root)?;
        // The admin has added the runtime by hand, and containerd would not start with it twice.
        if parts.own.is_none() && runtimes.own().is_some() {
            return Ok(Wired::new(current, []));
        }
        // The lines are written afresh, unless tfgpu is the default and has no other runtime to copy.
        let kept = match parts.own {
            Some(lines) if runtimes.default_name() == RUNTIME_NAME => lines,
            _ => "",
        };
        let mut document = toml::parse(kept).map_err(|why| root.unusable(&path, &why))?;
        let table = self
            .settings(root)?
            .main
            .path_of(&["runtimes", RUNTIME_NAME]);
        let program = toml::table(&mut document, &table)
            .and_then(|own| handler::fill(own, &runtimes, root, folder))
            .map_err(|why| root.unusable(&path, &why))?;
        let lines = inherit::render(document);
        if lines.contains("{{") {
            return Err(root.unusable(
                &self.generated(),
                "a template would run the {{ in its default runtime",
            ));
        }
        let before = match current {
            "" if path.ends_with(DROP_IN) => DROP_IN_HEADER,
            "" => BASE,
            _ => parts.before,
        };
        let text = format!("{before}{BEGIN}{lines}{END}{}", parts.after);
        Ok(Wired::new(text, [program]))
    }

    /// `None` if nothing else is in the file.
    pub fn unwired(current: &str) -> Option<String> {
        let Parts { before, own, after } = Parts::of(current);
        if own.is_none() {
            return Some(current.to_owned());
        }
        // A template is not TOML yet, so it is edited line by line.
        let names_tfgpu = |line: &str| {
            line.contains(DEFAULT_RUNTIME)
                && line.split(['"', '\'']).any(|word| word == RUNTIME_NAME)
        };
        let lines = [before, after]
            .into_iter()
            .flat_map(|part| part.split_inclusive('\n'));
        let rest: String = lines.filter(|line| !names_tfgpu(line)).collect();
        if [BASE, DROP_IN_HEADER].contains(&rest.as_str()) {
            return None;
        }
        Some(rest)
    }
}

/// A file, cut where tfgpu's lines begin and end.
struct Parts<'a> {
    before: &'a str,
    own: Option<&'a str>,
    after: &'a str,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Self {
        let Some((before, rest)) = text.split_once(BEGIN) else {
            return Self {
                before: text,
                own: None,
                after: "",
            };
        };
        let (own, after) = rest.split_once(END).unwrap_or((rest, ""));
        Self {
            before,
            own: Some(own),
            after,
        }
    }
}
