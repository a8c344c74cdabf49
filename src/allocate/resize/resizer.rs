//! Changes a running lease's size. Only the user who wrote its record can.
//!
//! The work is never allowed more than its record says. So its limit is lowered before the record is written, and
//! raised after that, and this process may be killed between any two steps.

use super::give_back::{self, Asker};
use super::limit::{Limit, read_host};
use crate::allocate::{SETTLING_TIME, explain};
use crate::error::{Context, Error, Kind, Result};
use crate::host::config::Config;
use crate::host::logging::{self, OrLog};
use crate::host::{clock, files, signals};
use crate::ledger::{Ledger, reserved};
use crate::model::gpu::GpuUuid;
use crate::model::lease::{Lease, LeaseId, LimitKind, State};
use crate::model::record::MAX_BYTES;
use crate::model::request::{Key, Settings, Share};
use crate::model::share::GpuShare;
use crate::model::state::HostState;
use crate::model::units::Bytes;
use crate::placement::resize::{self, Growth, Misfit, Shortage};
use crate::placement::{Occupancy, Refusal, Standing};
use crate::state::reader::Reader;
use crate::text::join;
use crate::workload::config_proto::ConfigProto;
use crate::workload::{CONFIG_PROTO, FrameworkLimits, LIMITS_RECORD};
use prost::Message;
use std::thread;

pub enum Wish {
    /// Whichever is `None` stays as it is.
    ByHand {
        floor: Option<Share>,
        ceiling: Option<Share>,
    },
    /// An allocation needs the share of this GPU to be so large.
    Grow(GpuUuid, Bytes),
    GiveBack,
    WhileIdle,
}

pub struct Resized {
    pub before: Lease,
    pub after: Lease,
    pub state: HostState,
}

/// An error's summary is a clause that says why the size stays as it is.
pub fn resize(config: &Config, id: &LeaseId, wish: &Wish) -> Result<Resized> {
    let reader = Reader::new(config)?;
    let mut state = read_host(&reader, &running(&reader.ledger, id)?)?;
    // The memory of work that has just ended takes a moment to go.
    if Occupancy::before_queue(&state, None)
        .cards
        .iter()
        .any(|card| card.lingering > config.idle_below)
    {
        thread::sleep(SETTLING_TIME);
        state = read_host(&reader, &running(&reader.ledger, id)?)?;
    }
    let mut asker = Asker::start();
    loop {
        let only_one = reader.ledger.lock_size(id, config.lock_timeout)?;
        state.snapshot = reader.ledger.snapshot_after(state.snapshot)?;
        let resizer = Resizer::new(&reader, id, wish, &mut state)?;
        let least = resizer.plan(&state)?;
        // Ctrl-C between two steps would be safe, but could leave the work less than its record says.
        let error = match signals::uninterrupted(|| resizer.carry_out(&least, &mut state)) {
            Ok(after) => {
                return Ok(Resized {
                    before: resizer.lease,
                    after,
                    state,
                });
            }
            Err(error) if error.kind == Kind::NoRoom => error,
            Err(error) => return Err(error),
        };
        // Two leases may ask each other, so neither may keep its own lock meanwhile.
        drop(only_one);
        // The lender is chosen on the host that refused. If it has given back since, the next try finds that.
        let is_enough = |state: &HostState| resizer.growth(state).check(&least.gpus).is_ok();
        let Some(lender) = asker.next(&state, is_enough) else {
            return Err(error);
        };
        give_back::ask(&reader.ledger, &lender);
    }
}

/// The record as it was written, without any extension of its time.
fn running(ledger: &Ledger, id: &LeaseId) -> Result<Lease> {
    match ledger.own(id) {
        Some(lease) if lease.state == State::Bound => Ok(lease),
        Some(_) => Err(Error::request("its container is still being created")
            .with_remedy("try again once it runs")),
        None => Err(Error::request("it has already ended")),
    }
}

struct Resizer<'a> {
    reader: &'a Reader<'a>,
    wish: &'a Wish,
    lease: Lease,
    limit: Limit<'a>,
    quota: Option<f64>,
}

impl<'a> Resizer<'a> {
    fn new(
        reader: &'a Reader<'a>,
        id: &LeaseId,
        wish: &'a Wish,
        state: &mut HostState,
    ) -> Result<Self> {
        let lease = running(&reader.ledger, id)?;
        reserved::admit(state, &[lease.uid].into());
        Ok(Self {
            limit: Limit::of(&lease, reader, state)?,
            quota: reader.config.quota_of(lease.uid),
            reader,
            wish,
            lease,
        })
    }

    fn growth(&self, state: &HostState) -> Growth<'_> {
        growth_of(&self.lease, self.quota, state, self.reader.config)
    }

    /// The least that the wish asks for. A share that grows on demand gets more once its room is known.
    fn plan(&self, state: &HostState) -> Result<Lease> {
        let mut planned = self.lease.clone();
        let in_use = self.limit.in_use(state, &self.lease)?;
        for (gpu, used) in planned.gpus.iter_mut().zip(in_use) {
            *gpu = match self.wish {
                Wish::ByHand {
                    ceiling: Some(_), ..
                } if !self.lease.resizable => {
                    return Err(Error::request("a hard limit cannot grow by itself")
                        .with_remedy("start it again with --up-to"));
                }
                Wish::ByHand { floor, ceiling } => {
                    resize::by_hand(gpu, *floor, *ceiling, used, &state.rules).map_err(misfit)?
                }
                Wish::Grow(uuid, needed) if *uuid == gpu.uuid => {
                    resize::on_demand(gpu, *needed, *needed)
                }
                Wish::Grow(..) => continue,
                Wish::GiveBack => resize::without_spare(gpu, used),
                Wish::WhileIdle => {
                    resize::while_idle(gpu, used, self.lease.resizable, &state.rules)
                }
            };
        }
        if planned.gpus == self.lease.gpus {
            return Ok(planned);
        }
        if planned.limit == LimitKind::Whole {
            planned.limit = LimitKind::Capped;
        }
        if matches!(self.wish, Wish::ByHand { .. } | Wish::WhileIdle) {
            planned.changed = request_for_restart(&planned).to_record();
        }
        Ok(planned)
    }

    /// Leaves `state` as it was when the size was decided.
    fn carry_out(&self, least: &Lease, state: &mut HostState) -> Result<Lease> {
        let recorded = self
            .lower_limit(least)
            .and_then(|()| self.record(least.clone(), state));
        let after = recorded.inspect_err(|_| {
            self.limit
                .set(&self.lease)
                .or_log("restore a lease's limit");
        })?;
        if let Err(error) = self.limit.set(&after) {
            self.take_growth_back(&after)
                .or_log("restore a lease's record");
            return Err(error);
        }
        if after.changed != self.lease.changed {
            self.rewrite_framework_files(&after)
                .or_log("tell frameworks of a new size");
            let sizes = join(after.gpus.iter().map(|gpu| gpu.share), ", ");
            logging::syslog(
                self.reader.config.syslog.as_deref(),
                &format!("resized {} to {sizes}", after.in_syslog()),
            );
        }
        Ok(after)
    }

    /// Each share as the smaller of what it was, and what it is in `planned`.
    fn lesser_of(&self, planned: &Lease) -> Lease {
        let mut lesser = planned.clone();
        for (gpu, old) in lesser.gpus.iter_mut().zip(&self.lease.gpus) {
            gpu.share = gpu.share.min(old.share);
        }
        lesser
    }

    fn lower_limit(&self, planned: &Lease) -> Result<()> {
        let lowered = self.lesser_of(planned);
        if lowered.worth() == self.lease.worth() {
            return Ok(());
        }
        self.limit.set(&lowered)?;
        let in_use = self.limit.in_use_since_lowered(self.reader, &self.lease)?;
        for ((new, old), used) in lowered.gpus.iter().zip(&self.lease.gpus).zip(in_use) {
            if new.share < used.min(old.share) {
                return Err(misfit(Misfit::BelowUse(used.min(old.share))));
            }
        }
        Ok(())
    }

    /// The one decision, under the ledger's lock.
    fn record(&self, mut planned: Lease, state: &mut HostState) -> Result<Lease> {
        if planned == self.lease {
            return Ok(planned);
        }
        let (lock, latest) = self.reader.lock(state.clone())?;
        *state = latest;
        let growth = self.growth(state);
        if let Err(shortage) = growth.check(&planned.gpus) {
            drop(lock);
            return Err(refusal(state, &growth.occupancy, &shortage, self.lease.uid));
        }
        let age_ms = clock::now().millis_since(self.lease.grant_time());
        for (gpu, old) in planned.gpus.iter_mut().zip(&self.lease.gpus) {
            if let Wish::Grow(uuid, needed) = self.wish
                && *uuid == gpu.uuid
            {
                *gpu = resize::on_demand(old, *needed, growth.most(old));
            }
            gpu.past = Some(old.past_at(age_ms));
        }
        lock.replace(&planned)?;
        Ok(planned)
    }

    /// The limit could not be raised, so the record must not say that it was.
    fn take_growth_back(&self, recorded: &Lease) -> Result<()> {
        let restored = Lease {
            changed: self.lease.changed.clone(),
            ..self.lesser_of(recorded)
        };
        self.reader
            .ledger
            .lock(self.reader.config.lock_timeout)?
            .replace(&restored)
    }

    fn rewrite_framework_files(&self, lease: &Lease) -> Result<()> {
        let doing = "rewrite the frameworks' limits";
        let folder = self.reader.ledger.own_folder(&lease.id)?;
        let bytes = files::read_at_most(&folder.join(LIMITS_RECORD), MAX_BYTES).context(doing)?;
        let mut limits: FrameworkLimits = serde_json::from_slice(&bytes).context(doing)?;
        limits.follow(lease, self.reader.config.context_reserve);
        let record = serde_json::to_vec(&limits).context(doing)?;
        let config_proto = ConfigProto::new(&limits).encode_to_vec();
        files::publish(&folder.join(LIMITS_RECORD), &record).context(doing)?;
        files::publish(&folder.join(CONFIG_PROTO), &config_proto).context(doing)
    }
}

pub(super) fn growth_of<'a>(
    lease: &'a Lease,
    quota: Option<f64>,
    state: &HostState,
    config: &Config,
) -> Growth<'a> {
    let standing = if config.admits_selftest {
        Standing::First
    } else {
        Standing::Direct { uid: lease.uid }
    };
    Growth::new(state, lease, &standing, quota)
}

fn request_for_restart(lease: &Lease) -> Settings {
    let floor = lease
        .gpus
        .iter()
        .map(GpuShare::floor)
        .min()
        .unwrap_or_default();
    let has_had_ceiling = [&lease.request, &lease.changed]
        .iter()
        .any(|settings| settings.contains_key(Key::UpTo.name()));
    if !lease.grows_by_itself() && !has_had_ceiling {
        return Settings::of_sizes([(Key::Memory, floor)]);
    }
    let ceiling = lease
        .gpus
        .iter()
        .map(GpuShare::ceiling)
        .max()
        .unwrap_or_default();
    Settings::of_sizes([(Key::Memory, floor), (Key::UpTo, ceiling)])
}

fn misfit(misfit: Misfit) -> Error {
    match misfit {
        Misfit::BelowUse(least) => Error::no_room(format!("it is using {least}")).with_remedy(
            format!("the least that it can have now is {}", least.in_full()),
        ),
        Misfit::BelowLeast(least) => {
            Error::request("that leaves too little beside CUDA's own context")
                .with_remedy(format!("ask for at least {}", least.in_full()))
        }
        Misfit::BelowFloor(floor) => Error::request(format!(
            "it is guaranteed {floor}, which is more than that ceiling"
        ))
        .with_remedy("lower that too, with --memory"),
        Misfit::AboveGpu(most) => Error::no_room(format!("its GPU has only {most}"))
            .with_remedy(format!("ask for at most {}", most.floor_mib().in_full())),
    }
}

/// This looks users up, which can be slow, so it must not run under the lock.
fn refusal(state: &HostState, occupancy: &Occupancy, shortage: &Shortage, uid: u32) -> Error {
    let refusal = Refusal {
        request: &shortage.request,
        occupancy,
        names: &explain::names(state, occupancy, uid),
    };
    let remedy = format!(
        "the most that it can have now is {}",
        shortage.most.in_full()
    );
    Error::no_room(refusal.of_growth(&shortage.denial)).with_remedy(remedy)
}
