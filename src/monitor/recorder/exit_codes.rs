//! Asks the engines for the exit codes that history lacks. They return through the journal, so nothing here waits.

use crate::engines::exit_codes::{self, PAUSES, TIMEOUT};
use crate::host::child::{Child, Silence};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::namespace;
use crate::host::users::{self, Identity};
use crate::ledger::Ledger;
use crate::model::episode::Episode;
use crate::model::holder::Manager;
use crate::model::outcome::Exit;
use std::collections::{BTreeMap, VecDeque};
use std::thread;
use std::time::Instant;

/// Of one user's containers, this many can wait to be asked about, and this many are asked about in a round.
const MOST_WAITING: usize = 1000;
const MOST_AT_A_TIME: usize = 50;

/// By the user whose engine it is, so that one that hangs holds nobody else's up.
#[derive(Default)]
pub struct ExitCodes {
    waiting: BTreeMap<u32, VecDeque<Episode>>,
    asking: BTreeMap<u32, (Child<()>, Instant)>,
}

impl ExitCodes {
    pub fn note(&mut self, episode: &Episode) {
        let Some(container) = &episode.container else {
            return;
        };
        if container.manager == Manager::Unknown || episode.exit.is_some() {
            return;
        }
        let engines_uid = if container.is_rootless {
            episode.uid
        } else {
            0
        };
        let waiting = self.waiting.entry(engines_uid).or_default();
        if waiting.len() < MOST_WAITING {
            waiting.push_back(episode.clone());
        }
    }

    pub fn ask(&mut self, config: &Config) {
        self.asking.retain(|_, (child, since)| {
            child.receive(Instant::now()) == Err(Silence::Hung) && since.elapsed() < TIMEOUT
        });
        for (uid, waiting) in &mut self.waiting {
            if self.asking.contains_key(uid) {
                continue;
            }
            let episodes = Vec::from_iter(waiting.drain(..waiting.len().min(MOST_AT_A_TIME)));
            let child = Child::spawn(|_| {
                ask_as(*uid, episodes, config);
            });
            if let Some(child) = child.or_log("ask for exit codes") {
                self.asking.insert(*uid, (child, Instant::now()));
            }
        }
        self.waiting.retain(|_, waiting| !waiting.is_empty());
    }
}

/// This runs in a child, and as the user, because their news can say anything.
fn ask_as(uid: u32, mut episodes: Vec<Episode>, config: &Config) -> Option<()> {
    // Rootless Podman writes in its user's home, which the monitor's unit makes read-only.
    namespace::enter_hosts_mounts().or_log("enter the host's mounts");
    let mut owners_env = None;
    if uid != Identity::current().uid() {
        owners_env = Some(users::become_user(uid).or_log("become the engine's user")?);
    }
    for pause in PAUSES {
        thread::sleep(pause);
        let mut unanswered = Vec::new();
        for episode in episodes {
            match exit_codes::since_start(&episode, owners_env.as_deref()).first() {
                Some(&code) => Ledger::of(config).tell_of_exit(episode, Exit::new(code, "")),
                None => unanswered.push(episode),
            }
        }
        if unanswered.is_empty() {
            break;
        }
        episodes = unanswered;
    }
    Some(())
}
