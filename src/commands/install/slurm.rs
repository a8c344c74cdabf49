//! Makes tfgpu Slurm's TaskProlog, in front of any that the site has.
//!
//! Every node has the same `slurm.conf`. So the site's own setting stays in it as a comment, where `install`
//! on the next node finds it, and `uninstall` too.

use super::plan::{FileKind, Plan};
use crate::commands::task_prolog::COMMAND;
use crate::engines::Root;
use crate::engines::slurm::{SIGNS_OF_A_GPU, setting};
use crate::error::{Error, Result};
use crate::text::{excerpt, shell_quote};
use std::path::Path;

const CONFIGS: [&str; 3] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
];
const SCRIPT: &str = "tfgpu-task-prolog";
const KEY: &str = "TaskProlog";
/// The site's own line follows this.
const KEPT: &str = "#Run by tfgpu-task-prolog: ";
const MOST_FILES: usize = 64;

/// The file that sets the TaskProlog, or else `slurm.conf`.
struct Settings {
    path: String,
    text: String,
    script: String,
}

impl Settings {
    fn find(root: &Root) -> Result<Option<Self>> {
        let named = std::env::var("SLURM_CONF").ok();
        let mut places = named.iter().map(String::as_str).chain(CONFIGS);
        let Some(main) = places.find(|place| root.path(place).exists()) else {
            return Ok(None);
        };
        let beside = |name: &str| Path::new(main).with_file_name(name).display().to_string();
        let mut files = vec![Self::read(root, main.into(), beside(SCRIPT))?];
        let mut next = 0;
        while let Some(file) = files.get(next)
            && files.len() < MOST_FILES
        {
            for included in includes(&file.text) {
                files.push(Self::read(root, beside(&included), beside(SCRIPT))?);
            }
            next += 1;
        }
        let sets_it = files
            .iter()
            .rposition(|file| file.lines().any(|line| prolog_in(line).is_some()));
        Ok(Some(files.swap_remove(sets_it.unwrap_or(0))))
    }

    fn read(root: &Root, path: String, script: String) -> Result<Self> {
        let text = root.read(&path)?.ok_or_else(|| {
            Error::host(format!(
                "cannot find {}, which may set Slurm's {KEY}",
                excerpt(&path)
            ))
            .with_remedy("give it by its plain path in slurm.conf, and run this again")
        })?;
        Ok(Self { path, text, script })
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        self.text.split_inclusive('\n')
    }

    fn is_ours(&self, line: &str) -> bool {
        prolog_in(line) == Some(&self.script)
    }

    fn without_tfgpu(&self) -> String {
        let others = self.lines().filter(|line| !self.is_ours(line));
        others
            .map(|line| line.strip_prefix(KEPT).unwrap_or(line))
            .collect()
    }
}

fn uncommented(line: &str) -> &str {
    line.split('#').next().unwrap_or_default()
}

/// Slurm allows spaces around the equals sign.
fn prolog_in(line: &str) -> Option<&str> {
    let line = uncommented(line);
    match line.split_once('=') {
        Some((key, value)) if key.trim().eq_ignore_ascii_case(KEY) && !value.contains('=') => {
            Some(value.trim().trim_matches('"'))
        }
        _ => setting(line, KEY),
    }
}

fn includes(text: &str) -> Vec<String> {
    let pairs = text
        .lines()
        .filter_map(|line| uncommented(line).trim().split_once(char::is_whitespace));
    let included = pairs.filter(|(word, _)| word.eq_ignore_ascii_case("include"));
    included.map(|(_, path)| path.trim().to_owned()).collect()
}

/// `folder` is where the programs are.
pub fn add(plan: &mut Plan, folder: &str) -> Result<()> {
    let settings = Settings::find(plan.root)?.ok_or_else(|| {
        Error::host("there is no slurm.conf in the usual places")
            .with_remedy("name it in the variable SLURM_CONF")
    })?;
    let original = settings.without_tfgpu();
    let mut text = String::new();
    let mut sites_own = None;
    for line in original.split_inclusive('\n') {
        if let Some(prolog) = prolog_in(line) {
            if uncommented(line).matches('=').count() > 1 {
                return Err(Error::host(format!(
                    "{KEY} shares its line in {} with other settings",
                    settings.path
                ))
                .with_remedy("give it a line of its own, and run this again"));
            }
            sites_own = Some(prolog).filter(|prolog| !prolog.is_empty());
            text += KEPT;
        }
        text += line;
    }
    if !text.is_empty() && !text.ends_with('\n') {
        text += "\n";
    }
    text += &format!("{KEY}={}\n", settings.script);
    plan.set(
        &settings.script,
        Some(script(folder, sites_own).into()),
        FileKind::Script,
    )?;
    plan.set(&settings.path, Some(text.into()), FileKind::Settings)
        .map(drop)
}

/// The script stays, without tfgpu in it, because Slurm runs it until it is reconfigured, and other nodes' settings
/// may still name it.
pub fn remove(plan: &mut Plan) -> Result<bool> {
    let Some(settings) = Settings::find(plan.root)? else {
        return Ok(false);
    };
    if !settings.lines().any(|line| settings.is_ours(line)) {
        return Ok(false);
    }
    let original = settings.without_tfgpu();
    let sites_own = original.lines().filter_map(prolog_in).next_back();
    let script = format!(
        "#!/bin/sh\n# Delete this once no node's slurm.conf names it.\n{}",
        fallback(sites_own)
    );
    plan.set(&settings.script, Some(script.into()), FileKind::Script)?;
    plan.set(&settings.path, Some(original.into()), FileKind::Settings)
}

/// A task with no GPU never reaches tfgpu, and nor does any on a node that lacks it.
fn script(folder: &str, sites_own: Option<&str>) -> String {
    let program = shell_quote(&format!("{folder}/tfgpu"));
    let signs: String = SIGNS_OF_A_GPU.map(|name| format!("${{{name}-}}")).concat();
    let argument = sites_own
        .map(|path| format!(" {}", shell_quote(path)))
        .unwrap_or_default();
    format!(
        "#!/bin/sh\n# Written by tfgpu install slurm.\n\
         if [ -n \"{signs}\" ] && [ -x {program} ]; then\n  exec {program} {COMMAND}{argument}\nfi\n{}",
        fallback(sites_own)
    )
}

fn fallback(sites_own: Option<&str>) -> String {
    sites_own
        .map(|path| format!("exec {}\n", shell_quote(path)))
        .unwrap_or_default()
}
