//! Docker gets a runtime in `daemon.json`, which becomes its default and runs the former default.

use super::{RUNTIME_NAME, Root, Wired, wrapped, wrapper_in};
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::{files, process};
use crate::text::excerpt;
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Map, Serializer, Value, json};

pub const FILE: &str = "/etc/docker/daemon.json";
const SNAPS_FILE: &str = "/var/snap/docker/current/config/daemon.json";
const DEFAULT_RUNTIME: &str = "default-runtime";
const ARGUMENTS: &str = "runtimeArgs";
/// The names of Docker's own runc.
const STOCK_RUNTIMES: [&str; 2] = ["runc", "io.containerd.runc.v2"];
/// Where an admin gives the daemon flags, beside the drop-ins of its unit.
const FILES_WITH_FLAGS: [&str; 5] = [
    "/usr/lib/systemd/system/docker.service",
    "/lib/systemd/system/docker.service",
    "/etc/systemd/system/docker.service",
    "/etc/default/docker",
    "/etc/sysconfig/docker",
];

type Settings = Map<String, Value>;

fn parse(root: &Root, text: &str) -> Result<Settings> {
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Ok(Settings::new()),
        json => serde_json::from_str(json).map_err(|error| root.unusable(FILE, &error.to_string())),
    }
}

fn read(root: &Root) -> Result<Value> {
    let text = root.read(FILE)?.unwrap_or_default();
    parse(root, &text).map(Value::Object)
}

/// The file's new text. It keeps the keys' order and the indent, and all of `current` if nothing changed.
fn rewritten(root: &Root, current: &str, settings: &Settings) -> Result<String> {
    if *settings == parse(root, current)? {
        return Ok(current.to_owned());
    }
    let formatter = PrettyFormatter::with_indent(indent_of(current).as_bytes());
    let mut serializer = Serializer::with_formatter(Vec::new(), formatter);
    settings
        .serialize(&mut serializer)
        .context("write Docker's settings")?;
    Ok(String::from_utf8_lossy(&serializer.into_inner()).into_owned() + "\n")
}

/// What comes before the first key, if that is on a line of its own.
fn indent_of(text: &str) -> &str {
    match text.lines().find_map(|line| line.split_once('"')) {
        Some((indent, _)) if !indent.is_empty() && indent.trim_matches([' ', '\t']).is_empty() => {
            indent
        }
        _ => "  ",
    }
}

/// Whether the admin has registered tfgpu's wrapper under this name.
pub fn is_wrapper(root: &Root, runtime: &str) -> bool {
    let settings = read(root).unwrap_or_default();
    let path = settings["runtimes"][runtime]["path"].as_str();
    path.is_some_and(wrapped::is_wrapper)
}

/// Docker's default runtime, as `install` finds it.
enum DefaultRuntime {
    Wrapper,
    Program {
        path: String,
        arguments: Option<Value>,
    },
    /// Docker's own runc, which the wrapper finds without a link.
    Stock,
    /// A shim, or a program that is not installed.
    Unwrappable(Error),
}

impl DefaultRuntime {
    fn of(root: &Root, settings: &Settings) -> Self {
        if defaults_to_wrapper(root, settings) {
            return Self::Wrapper;
        }
        let name = default_name(settings);
        let runtime = &settings.get("runtimes").unwrap_or(&Value::Null)[name];
        match program_of(root, runtime) {
            Some(path) => Self::Program {
                path,
                arguments: runtime.get(ARGUMENTS).cloned(),
            },
            None if STOCK_RUNTIMES.contains(&name) => Self::Stock,
            None => Self::Unwrappable(cannot_wrap(name)),
        }
    }

    /// Gives `own`, which is tfgpu's runtime, the default's arguments. Returns the program that it must
    /// name.
    fn pass_to(&self, own: &mut Settings, root: &Root, folder: &str) -> String {
        let current = own.get("path").and_then(Value::as_str).map(String::from);
        if let Self::Wrapper = self {
            return wrapped::program(root, None, current, folder);
        }
        // Any arguments of a link were those of an earlier default. The wrapper's own are the admin's.
        if current.is_none_or(|path| !path.ends_with("tfgpu-runtime")) {
            own.shift_remove(ARGUMENTS);
        }
        let Self::Program { path, arguments } = self else {
            return wrapper_in(folder);
        };
        if let Some(arguments) = arguments {
            own.insert(ARGUMENTS.into(), arguments.clone());
        }
        wrapped::link_for(path)
    }
}

pub fn wired(root: &Root, current: &str, folder: &str) -> Result<Wired> {
    check_flags(root)?;
    let mut settings = parse(root, current)?;
    let default = DefaultRuntime::of(root, &settings);
    let entry = &mut runtimes_in(root, &mut settings)?[RUNTIME_NAME];
    let mut own = entry.as_object().cloned().unwrap_or_default();
    let program = default.pass_to(&mut own, root, folder);
    own.insert("path".into(), program.as_str().into());
    *entry = own.into();

    if let DefaultRuntime::Program { .. } | DefaultRuntime::Stock = default {
        settings.insert(DEFAULT_RUNTIME.into(), RUNTIME_NAME.into());
    }
    let mut wired = Wired::new(rewritten(root, current, &settings)?, [program]);
    if let DefaultRuntime::Unwrappable(why) = default {
        wired.shortfall = Some(why);
    }
    Ok(wired)
}

fn runtimes_in<'a>(root: &Root, settings: &'a mut Settings) -> Result<&'a mut Value> {
    let runtimes = settings.entry("runtimes").or_insert(Value::Null);
    if !runtimes.is_object() && !runtimes.is_null() {
        return Err(root.unusable(FILE, "runtimes is not an object"));
    }
    Ok(runtimes)
}

fn default_name(settings: &Settings) -> &str {
    let name = settings.get(DEFAULT_RUNTIME).and_then(Value::as_str);
    name.filter(|name| !name.is_empty())
        .unwrap_or(STOCK_RUNTIMES[0])
}

/// The absolute path of a runtime's program. `None` for a shim, or for a program that is not installed.
fn program_of(root: &Root, runtime: &Value) -> Option<String> {
    let path = root.find_program(runtime["path"].as_str()?);
    path.filter(|path| !path.contains(".."))
}

fn cannot_wrap(default: &str) -> Error {
    Error::host(format!(
        "Docker's default runtime {} is no program that tfgpu can run, so it stays the default",
        excerpt(default)
    ))
    .with_remedy(format!("give GPU containers --runtime {RUNTIME_NAME}"))
}

/// The daemon does not start if a setting is both a flag and in its file.
fn check_flags(root: &Root) -> Result<()> {
    let mut flags = ["--default-runtime", "--add-runtime"].into_iter();
    let Some(file) = flags.find_map(|flag| file_with_flag(root, flag)) else {
        return Ok(());
    };
    Err(Error::host(format!(
        "{file} gives Docker its runtimes as flags, and it would not start with more in {FILE}"
    ))
    .with_remedy(format!("move them to {FILE}, and run this again")))
}

fn file_with_flag(root: &Root, flag: &str) -> Option<String> {
    let mut files = root.list("/etc/systemd/system/docker.service.d", ".conf");
    files.extend(FILES_WITH_FLAGS.map(String::from));
    files.into_iter().find(|file| {
        let text = root.read_if_possible(file).unwrap_or_default();
        let mut lines = text.lines();
        lines.any(|line| line.contains(flag) && !line.trim().starts_with(['#', ';']))
    })
}

pub fn unwired(root: &Root, current: &str) -> Result<String> {
    let mut settings = parse(root, current)?;
    if defaults_to_wrapper(root, &settings) {
        match name_behind_wrapper(root, &settings) {
            Some(former) => settings.insert(DEFAULT_RUNTIME.into(), former.into()),
            None => settings.shift_remove(DEFAULT_RUNTIME),
        };
    }
    if wiring(root)?.is_some()
        && let Some(Value::Object(runtimes)) = settings.get_mut("runtimes")
    {
        runtimes.shift_remove(RUNTIME_NAME);
        if runtimes.is_empty() {
            settings.shift_remove("runtimes");
        }
    }
    rewritten(root, current, &settings)
}

fn defaults_to_wrapper(root: &Root, settings: &Settings) -> bool {
    let name = default_name(settings);
    name == RUNTIME_NAME || is_wrapper(root, name)
}

/// The name of the runtime that `wired` put the wrapper in front of. `None` for Docker's own runc.
fn name_behind_wrapper(root: &Root, settings: &Settings) -> Option<String> {
    let runtimes = settings.get("runtimes")?.as_object()?;
    let own = runtimes.get(RUNTIME_NAME)?;
    let link = own["path"].as_str()?;
    let (name, _) = runtimes.iter().find(|(_, runtime)| {
        let is_behind =
            program_of(root, runtime).is_some_and(|real| wrapped::link_for(&real) == link);
        is_behind && runtime.get(ARGUMENTS) == own.get(ARGUMENTS)
    })?;
    Some(name.clone())
}

/// `original` with the name `tfgpu` kept for the real runtime, if Docker has ever run. Each container
/// remembers its runtime by name, and a running daemon keeps its default through a reload.
pub fn left_behind(
    root: &Root,
    original: Option<String>,
    config: &Config,
) -> Result<Option<String>> {
    let Ok(Some(program)) = wiring(root) else {
        return Ok(original);
    };
    let mut current = read(root)?;
    if !may_have_run(root, &current) {
        return Ok(original);
    }
    let mut runtime = current["runtimes"][RUNTIME_NAME].take();
    match wrapped::runtime_behind(program) {
        Some(real) => runtime["path"] = real.to_string_lossy().into(),
        None => {
            let real = config
                .runtime
                .as_deref()
                .unwrap_or(STOCK_RUNTIMES[0].as_ref());
            runtime = json!({"path": real.to_string_lossy()});
        }
    }
    let original = original.unwrap_or_default();
    let mut settings = parse(root, &original)?;
    runtimes_in(root, &mut settings)?[RUNTIME_NAME] = runtime;
    rewritten(root, &original, &settings).map(Some)
}

fn may_have_run(root: &Root, settings: &Value) -> bool {
    let data = settings["data-root"].as_str().unwrap_or("/var/lib/docker");
    !files::list(&root.path(data)).is_empty()
        || file_with_flag(root, "--data-root").is_some()
        || (root.is_live() && is_running())
}

/// Whether `program` is the script through which Docker calls the runtime `tfgpu` if that has arguments.
pub fn is_wrappers_script(program: &str) -> bool {
    program.contains(&format!("/runtimes/{RUNTIME_NAME}."))
}

/// Whether the Docker snap is installed, which does not read `FILE`.
pub(super) fn has_snap(root: &Root) -> bool {
    root.path(SNAPS_FILE).exists()
}

pub fn is_running() -> bool {
    let mut commands = process::all_pids().into_iter().filter_map(process::command);
    commands.any(|command| command == "dockerd")
}

/// The program of tfgpu's runtime. The real runtime that `uninstall` leaves under that name does not count.
pub fn wiring(root: &Root) -> Result<Option<String>> {
    let settings = read(root)?;
    let program = settings["runtimes"][RUNTIME_NAME]["path"].as_str();
    Ok(program
        .filter(|path| path.contains(RUNTIME_NAME))
        .map(String::from))
}

/// The default runtime's program, or else its name.
pub fn default_runtime(root: &Root) -> Result<String> {
    let settings = read(root)?;
    let name = settings[DEFAULT_RUNTIME].as_str().unwrap_or("runc");
    let program = settings["runtimes"][name]["path"].as_str();
    Ok(program.unwrap_or(name).to_owned())
}
