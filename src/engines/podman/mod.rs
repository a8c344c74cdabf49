//! Podman gets a drop-in file, because it forgets `--hooks-dir` when it restarts a container.

mod files;
mod runtimes;

pub use files::of_the_host as files;
pub use runtimes::{default_runtime, without_default};

use super::{Root, SHARED_HOOKS, Wired, toml};
use crate::error::{Error, Result};
use crate::host::logging::OrLog;
use files::Reader;
use serde_json::Value;
use toml_edit::{Array, InlineTable};

pub const FILE: &str = "/etc/containers/containers.conf.d/99-tfgpu.conf";
const HEADER: &str =
    "# Written by tfgpu install. Run that again after you change hooks_dir or a runtime's paths.\n";
/// Where tfgpu's precreate hook may be. Only Podman may read these directories.
pub const HOOK_PLACES: [&str; 2] = [
    "/usr/share/tfgpu/hooks.d/tfgpu.json",
    "/etc/tfgpu/hooks.d/tfgpu.json",
];

/// The directory of tfgpu's precreate hook on this host.
pub fn own_hooks(root: &Root) -> &'static str {
    root.place_among(&HOOK_PLACES)
        .trim_end_matches("/tfgpu.json")
}

pub struct PrecreateHook {
    pub file: String,
    pub program: String,
}

impl PrecreateHook {
    pub fn is_tfgpus(&self) -> bool {
        self.program.ends_with("/tfgpu")
    }

    /// `None` for a hook of another stage, or a file that cannot be read.
    fn read(root: &Root, file: String) -> Option<Self> {
        let text = root.read_if_possible(&file)?;
        let hook: Value = serde_json::from_str(&text).or_log(format_args!("parse {file}"))?;
        if !hook["stages"].as_array()?.contains(&"precreate".into()) {
            return None;
        }
        let program = hook["hook"]["path"].as_str()?.to_owned();
        Some(Self { file, program })
    }
}

pub fn precreate_hooks(root: &Root, folders: &[String]) -> Vec<PrecreateHook> {
    folders
        .iter()
        .flat_map(|folder| root.list(folder, ".json"))
        .filter_map(|file| PrecreateHook::read(root, file))
        .collect()
}

/// Whether this user's Podman would run the hook. Their own settings may replace the host's.
pub fn serves_this_user(root: &Root) -> Result<bool> {
    let folders = HooksDir::after(root, &files::of_this_user(root))?.folders;
    Ok(precreate_hooks(root, &folders)
        .iter()
        .any(PrecreateHook::is_tfgpus))
}

/// The setting `hooks_dir`, as the files so far leave it.
#[derive(Clone)]
struct HooksDir {
    folders: Vec<String>,
    /// After `{append = true}`, each later array adds to the value instead of replacing it.
    appends: bool,
}

impl HooksDir {
    fn after(root: &Root, files: &[String]) -> Result<Self> {
        let mut setting = Self {
            folders: vec![SHARED_HOOKS.into()],
            appends: false,
        };
        for file in files {
            setting.apply(root, file)?;
        }
        Ok(setting)
    }

    /// The value for tfgpu's own file, which adds its directory to those of the `earlier` files.
    fn with_own(root: &Root, earlier: &[String]) -> Result<Self> {
        let own_hooks = own_hooks(root);
        // Under Podman 6, root and each user can have different earlier values. Podman 4 cannot append.
        let appends = files::is_release_6(root);
        let mut folders = Vec::new();
        if !appends {
            folders = Self::after(root, earlier)?.folders;
            folders.retain(|folder| folder != own_hooks);
        }
        folders.push(own_hooks.into());
        Ok(Self { folders, appends })
    }

    fn to_toml(&self) -> Array {
        let mut array = Array::from_iter(&self.folders);
        if self.appends {
            array.push(InlineTable::from_iter([("append", true)]));
        }
        array
    }

    fn apply(&mut self, root: &Root, file: &str) -> Result<()> {
        let document = root.toml(file)?;
        let setting = toml::lookup(&document, &["engine", "hooks_dir"]);
        let Some(array) = setting.and_then(|item| item.as_array()) else {
            return Ok(());
        };
        let mut markers = array
            .iter()
            .filter_map(|value| value.as_inline_table()?.get("append"));
        self.appends = markers
            .find_map(|append| append.as_bool())
            .unwrap_or(self.appends);
        if !self.appends {
            self.folders.clear();
        }
        self.folders.extend(toml::strings(setting));
        Ok(())
    }
}

pub fn hooks_in_force(root: &Root) -> Result<Vec<String>> {
    Ok(HooksDir::after(root, &Reader::ROOT.files(root))?.folders)
}

/// The files that Podman reads before tfgpu's, and those that it reads after.
fn around_own_file(root: &Root, reader: &Reader) -> Result<(Vec<String>, Vec<String>)> {
    let files = reader.files(root);
    let Some(own) = files.iter().position(|file| file == FILE) else {
        return Err(Error::host(format!(
            "Podman would read another file of that name in place of {FILE}"
        ))
        .with_remedy("rename it in containers.rootful.conf.d or containers.rootless.conf.d"));
    };
    Ok((files[..own].to_vec(), files[own + 1..].to_vec()))
}

/// The hook stays beside the wrapper, for a container that is given a runtime of its own.
pub fn wired(root: &Root) -> Result<Wired> {
    let (earlier, mut later) = around_own_file(root, &Reader::ROOT)?;
    let (_, later_if_rootless) = around_own_file(root, &Reader::ROOTLESS)?;
    let setting = HooksDir::with_own(root, &earlier)?;
    check_hook_stays(root, setting.clone(), &later)?;
    check_hook_stays(root, setting.clone(), &later_if_rootless)?;
    later.extend(later_if_rootless);

    let text = format!("{HEADER}[engine]\nhooks_dir = {}\n", setting.to_toml());
    let mut wired = Wired::new(text, []);
    match runtimes::wrapped(root, &earlier, &later) {
        Ok(runtimes) => {
            wired.text += &runtimes.text;
            wired.programs = runtimes.programs;
        }
        Err(why) => wired.shortfall = Some(why),
    }
    Ok(wired)
}

fn check_hook_stays(root: &Root, mut setting: HooksDir, later: &[String]) -> Result<()> {
    let own_hooks = own_hooks(root);
    for file in later {
        setting.apply(root, file)?;
        if !setting.folders.iter().any(|folder| folder == own_hooks) {
            let why = format!("it sets hooks_dir last, so it must list {own_hooks}");
            return Err(root.unusable(file, &why));
        }
    }
    Ok(())
}

pub fn wiring(root: &Root) -> Result<Option<String>> {
    let hooks = precreate_hooks(root, &hooks_in_force(root)?);
    let own = hooks.into_iter().find(PrecreateHook::is_tfgpus);
    Ok(own.map(|hook| hook.program))
}
