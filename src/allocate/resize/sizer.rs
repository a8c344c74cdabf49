//! A lease's sizer: a sleeping process outside the workload, which grows the share when the capping library
//! asks, and shrinks it when someone needs the room. `hooks/cap/common/sizer.rs` is the other side.
//!
//! It runs as the user who wrote the record, and ends with the lease.

use super::give_back;
use super::resizer::{Wish, growth_of, resize};
use crate::error::{Context, Error, Result};
use crate::host::config::{Config, ConfigChanges};
use crate::host::logging::OrLog;
use crate::host::socket::Listener;
use crate::host::{background, mark};
use crate::ledger::{Ledger, reserved};
use crate::model::gpu::{GpuUuid, Inventory};
use crate::model::lease::{Lease, LeaseId};
use crate::model::units::Bytes;
use crate::state::reader;
use crate::text::{clip, plain};
use crate::workload::SIZER;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use std::env;
use std::ffi::CStr;
use std::os::fd::AsFd;
use std::time::Duration;

/// What `ps` calls it.
const NAME: &CStr = c"tfgpu-sizer";
/// How soon it notices that its lease has ended.
const RECHECK: Duration = Duration::from_secs(2);
/// The library reads no longer an answer.
const MOST_ANSWER_CHARACTERS: usize = 250;

pub fn is_missing(ledger: &Ledger, lease: &Lease) -> bool {
    lease.grows_by_itself() && !ledger.has_sizer(&lease.id)
}

/// `inventory` is any reading of the lease's GPUs.
pub fn start_if_needed(config: &Config, lease: &Lease, inventory: &Inventory) -> Result<()> {
    if !lease.grows_by_itself() {
        return Ok(());
    }
    let ledger = Ledger::of(config);
    let only_one = ledger.lock_size(&lease.id, config.lock_timeout)?;
    if !is_missing(&ledger, lease) {
        return Ok(());
    }
    let listener =
        Listener::at(&ledger.folder(&lease.id), SIZER).context("make the sizer's socket")?;
    drop(only_one);
    let sizer = Sizer {
        config: config.clone(),
        id: &lease.id,
        unused: unused(inventory),
        ledger,
    };
    background::spawn(&[listener.as_fd()], || sizer.serve(&listener))
}

fn unused(inventory: &Inventory) -> Inventory {
    let mut inventory = inventory.clone();
    for gpu in &mut inventory.gpus {
        gpu.used = Bytes::ZERO;
        gpu.processes = Some(Vec::new());
    }
    inventory
}

struct Sizer<'a> {
    config: Config,
    ledger: Ledger,
    id: &'a LeaseId,
    /// The GPUs as if nothing were on them.
    unused: Inventory,
}

impl Sizer<'_> {
    fn serve(mut self, listener: &Listener) {
        background::forget_command_line().or_log("hide the command line");
        prctl::set_name(NAME).or_log("name the sizer");
        mark::carry(Some(mark::NO_JOB)).or_log("leave any job");
        env::set_current_dir("/").or_log("leave the job's directory");
        // systemd would otherwise wait for it, whenever the monitor that has started it restarts.
        SigSet::from(Signal::SIGTERM)
            .thread_unblock()
            .or_log("unblock SIGTERM");
        let file = self.config.file.clone();
        let mut changes = ConfigChanges::of(file.as_deref());
        while self.ledger.living(self.id).is_some() {
            if let Some(config) = changes.check() {
                self.config.quota = config.quota;
            }
            listener.serve_one(RECHECK, |question, _| {
                let answer = self.answer(question).unwrap_or_else(|error| error.summary);
                clip(&plain(&answer), MOST_ANSWER_CHARACTERS)
            });
        }
    }

    fn answer(&self, question: &str) -> Result<String> {
        let wish = match Vec::from_iter(question.split(' '))[..] {
            ["reach", uuid] => return Ok(self.reach(&GpuUuid(uuid.into()))?.0.to_string()),
            [give_back::QUESTION] => Wish::GiveBack,
            // Anyone can connect, and growth is charged to the lease's user.
            ["grow", key, uuid, bytes] if self.ledger.budget(self.id)?.has_key(key) => Wish::Grow(
                GpuUuid(uuid.into()),
                Bytes(bytes.parse().context("read the size")?),
            ),
            _ => return Err(Error::request("the sizer does not take that request")),
        };
        resize(&self.config, self.id, &wish).map(|_| "ok".into())
    }

    /// How large the share could become, by the ledger alone. The library knows what the GPU has free.
    fn reach(&self, uuid: &GpuUuid) -> Result<Bytes> {
        let mut state = reader::with_ledger(&self.config, self.unused.clone())?;
        let lease = self
            .ledger
            .own(self.id)
            .ok_or_else(|| Error::request("its lease has ended"))?;
        reserved::admit(&mut state, &[lease.uid].into());
        let growth = growth_of(
            &lease,
            self.config.quota_of(lease.uid),
            &state,
            &self.config,
        );
        Ok(lease
            .share_of(uuid)
            .map_or(Bytes::ZERO, |gpu| growth.most(gpu)))
    }
}
