//! Starts the runners that a reboot, a logout or a kill has ended, each as its own user.

use crate::error::{Context, Result};
use crate::host::background;
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::programs::{self, SYSTEM_PATH};
use crate::host::users::{self, Identity};
use crate::ledger::jobs::revival::{self, Found};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A home may be mounted late, or only once its user has logged in. The pause doubles from the first.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// Anyone can leave tickets, so each user has only this many tried in a round.
const MOST_PER_USER: usize = 8;
/// What a job may need: its user and its home, the cap's proof, and its container engine.
const UNITS_BEFORE: &str = "remote-fs.target nss-user-lookup.target network-online.target tfgpu-nodes.service tfgpu-selftest.service docker.service";

#[derive(Default)]
pub struct Reviver {
    /// The tickets that are still abandoned since they were tried.
    tried: BTreeMap<PathBuf, Try>,
}

struct Try {
    at: Instant,
    pause: Duration,
}

impl Reviver {
    pub fn revive(&mut self, config: &Config) -> Result<()> {
        revival::prepare(&config.data_dir).context(format_args!(
            "prepare {} for runners",
            config.data_dir.display()
        ))?;
        let abandoned = revival::abandoned(&config.data_dir);
        self.tried
            .retain(|path, _| abandoned.iter().any(|ticket| ticket.path == *path));
        let mut counts: BTreeMap<u32, usize> = BTreeMap::new();
        for ticket in abandoned {
            let count = counts.entry(ticket.uid).or_default();
            let pause = match self.tried.get(&ticket.path) {
                _ if *count == MOST_PER_USER => continue,
                Some(last) if last.at.elapsed() < last.pause => continue,
                Some(last) => LONGEST_PAUSE.min(2 * last.pause),
                None => FIRST_PAUSE,
            };
            *count += 1;
            let at = Instant::now();
            self.tried.insert(ticket.path.clone(), Try { at, pause });
            start(&ticket)?;
        }
        Ok(())
    }
}

fn start(ticket: &Found) -> Result<()> {
    let mut command = vec![
        programs::own_path()?.into(),
        revival::COMMAND.into(),
        ticket.path.clone().into(),
    ];
    // A child would be in the monitor's sandbox, and would be killed whenever that restarts.
    let is_service = parent_id() == 1 && Path::new("/run/systemd/system").is_dir();
    if is_service {
        command.splice(..0, as_service(ticket.uid));
    }
    let must_become_user = !is_service && ticket.uid != Identity::current().uid();
    background::spawn(&[], || {
        if must_become_user
            && users::become_user(ticket.uid)
                .or_log("become the user")
                .is_none()
        {
            return;
        }
        let path = OsString::from(format!("PATH={SYSTEM_PATH}"));
        programs::exec(&command, Some(&[path])).or_log("start a runner");
    })
}

fn as_service(uid: u32) -> Vec<OsString> {
    let words = [
        "systemd-run".into(),
        "--quiet".into(),
        "--no-block".into(),
        "--collect".into(),
        format!("--uid={uid}"),
        format!("--slice=user-{uid}.slice"),
        format!("--description=tfgpu's jobs of user {uid}"),
        format!("--property=After={UNITS_BEFORE} user@{uid}.service"),
        // Without this, one job that the kernel kills for its memory would take the others along.
        "--property=Delegate=yes".into(),
        "--property=TasksMax=infinity".into(),
        "--".into(),
    ];
    words.map(OsString::from).into()
}
