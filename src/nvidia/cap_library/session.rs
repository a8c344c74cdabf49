//! The directory that a login session has on its library path. `hooks/cap/common/session.rs` reads its terms.
//!
//! Sessions outlast upgrades, so its path never changes. It has libraries only while they are proved. Without
//! them the dynamic loader goes on to NVIDIA's.

use super::CapLibrary;
use super::exports::SESSION_FRONTS;
use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::host::files::{self, Durability, PUBLIC_FILE};
use crate::host::logging::OrLog;
use crate::host::{process, programs};
use crate::model::driver::{CUDA, NVML};
use crate::model::rules::Enforce;
use crate::model::time::millis;
use crate::nvidia::driver::Driver;
use crate::text::join;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

/// The hidden command that the libraries run.
pub const COMMAND: &str = "first-use";
/// JAX would otherwise take three quarters of a GPU at once. It reads this before CUDA starts.
pub const ON_DEMAND: (&str, &str) = ("XLA_PYTHON_CLIENT_PREALLOCATE", "false");

const TERMS: &str = "driver/terms";
const MAX_TERMS_BYTES: u64 = 16 << 10;

pub struct Session {
    pub folder: PathBuf,
}

impl Session {
    /// The one that `tfgpu shell` uses.
    pub fn of(config: &Config) -> Self {
        Self {
            folder: config.data_dir.join("session"),
        }
    }

    /// A link to that one, so that removing it frees every login session at once.
    pub fn of_logins(config: &Config) -> Self {
        Self {
            folder: config.data_dir.join("logins"),
        }
    }

    /// What goes on `LD_LIBRARY_PATH`.
    pub fn libraries(&self) -> PathBuf {
        self.folder.join("lib")
    }

    /// Has the libraries written if they are proved for the installed driver, and otherwise removed.
    pub fn renew(config: &Config) -> Result<()> {
        let session = Self::of(config);
        match Driver::find(&config.driver_root) {
            Ok(driver) if is_proved(config, &driver) && !loads_compat_library(config) => {
                CapLibrary::of(config, &driver.version_in_file_name()).prepare(&driver)?;
                session.write(config, &driver, &programs::installed_path()?, &[COMMAND])
            }
            _ => {
                let removed = files::if_exists(fs::remove_dir_all(session.libraries()));
                removed
                    .map(drop)
                    .context(format_args!("empty {}", session.folder.display()))
            }
        }
    }

    /// The libraries will run `program` with these arguments. They are written last, because they cannot be
    /// loaded without the rest.
    pub fn write(
        &self,
        config: &Config,
        driver: &Driver,
        program: &Path,
        arguments: &[&str],
    ) -> Result<()> {
        let doing = &format!("write {}", self.folder.display());
        let real = real_libraries(driver)?;
        let mut terms = tested_lines(&real);
        // A start may read the driver twice, and take a lock for its command as well as the ledger's.
        terms += &format!("patience {}\n", millis(3 * config.longest_resize()));
        let mut words = vec![program.display().to_string()];
        if let Some(file) = &config.file {
            words.extend(["--config".into(), file.display().to_string()]);
        }
        words.extend(arguments.iter().map(ToString::to_string));
        terms += &format!("run {}\nend\n", join(words, "\nrun "));
        self.put(TERMS, terms.as_bytes()).context(doing)?;

        // A link by the version's name would dangle after an upgrade, and no program could then load CUDA.
        for (private, public) in [("libtfgpu-cuda.so", CUDA), ("libtfgpu-nvml.so", NVML)] {
            let link = self.folder.join("driver").join(private);
            files::replace_link(&link, &driver.public_folder.join(public)).context(doing)?;
        }
        for (front, real) in SESSION_FRONTS.iter().zip(&real) {
            let name = format!("lib/{}", front.name);
            self.put(&name, &front.fitted_to(real)?).context(doing)?;
            let path = self.folder.join(name);
            files::copy_selinux_label(real, &path).or_log("label a session's library");
            files::replace_link(&path.with_extension(""), front.name.as_ref()).context(doing)?;
        }
        Ok(())
    }

    /// A timer renews the files, so one that is right is left alone.
    fn put(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let path = self.folder.join(name);
        if fs::read(&path).is_ok_and(|old| old == content) {
            return Ok(());
        }
        files::make_folders(path.parent().unwrap_or(&self.folder))?;
        files::replace(&path, content, Durability::Synced, PUBLIC_FILE)
    }

    /// Why a program with this directory on its library path would get the real driver, if it would.
    pub fn obstacle(&self, config: &Config) -> Option<String> {
        let driver = match Driver::find(&config.driver_root) {
            Ok(driver) => driver,
            Err(error) => return Some(error.summary),
        };
        if config.enforce == Enforce::Off {
            return Some("enforce is off".into());
        }
        if loads_compat_library(config) {
            return Some(
                "the loader's cache has the libcuda of cuda-compat, which a session would hide"
                    .into(),
            );
        }
        if !is_proved(config, &driver) {
            let version = driver.version_in_file_name();
            return Some(format!(
                "the self-test's step cap-login has not passed on driver {version}"
            ));
        }
        let terms = files::read_at_most(&self.folder.join(TERMS), MAX_TERMS_BYTES);
        let terms = String::from_utf8_lossy(&terms.unwrap_or_default()).into_owned();
        let is_current =
            real_libraries(&driver).is_ok_and(|real| terms.starts_with(&tested_lines(&real)));
        if !is_current || !self.libraries().join(CUDA).exists() {
            return Some(format!(
                "{} has not been written for this driver",
                self.folder.display()
            ));
        }
        let program = terms.lines().find_map(|line| line.strip_prefix("run "));
        let program = Path::new(program.unwrap_or_default());
        (!programs::can_anyone_run(program))
            .then(|| format!("users cannot run {}", program.display()))
    }
}

/// Whether a bare program could get a lease on any GPU. It goes by the files alone, and so is quick.
pub fn is_proved(config: &Config, driver: &Driver) -> bool {
    match config.enforce {
        Enforce::Off => false,
        Enforce::Library => true,
        Enforce::Auto | Enforce::Require => {
            let proof = CapLibrary::of(config, &driver.version_in_file_name()).proof();
            !proof.sessions.is_disjoint(&proof.models)
        }
    }
}

/// Whether a process that has no lease has loaded a session's library, or would have if there were one.
pub fn has_let_through(config: &Config, pid: u32) -> bool {
    let library = Session::of(config).libraries().join(CUDA);
    if let Ok(library) = library.canonicalize() {
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        return String::from_utf8_lossy(&maps).contains(&*library.to_string_lossy());
    }
    let env = process::env(pid).unwrap_or_default();
    let paths =
        [Session::of(config), Session::of_logins(config)].map(|session| session.libraries());
    paths
        .iter()
        .any(|path| String::from_utf8_lossy(&env).contains(&*path.to_string_lossy()))
}

/// Programs there expect a newer CUDA than that of the driver's own library, which a session would give them.
fn loads_compat_library(config: &Config) -> bool {
    let cache = fs::read(files::under(&config.driver_root, "/etc/ld.so.cache")).unwrap_or_default();
    String::from_utf8_lossy(&cache).contains("compat/libcuda.so")
}

/// The files behind the usual names, in the order of `SESSION_FRONTS`.
fn real_libraries(driver: &Driver) -> Result<[PathBuf; 2]> {
    let real = |name| {
        let path = driver.public_folder.join(name);
        path.canonicalize()
            .context(format_args!("find {}", path.display()))
    };
    Ok([real(CUDA)?, real(NVML)?])
}

fn tested_lines(real: &[PathBuf]) -> String {
    join(
        real.iter()
            .map(|path| format!("tested {}\n", path.display())),
        "",
    )
}
