//! One allocation, in order: read, lock, place, write, unlock. Only this module knows that order.

pub mod wait;

mod container;

pub use container::{Origin, edit_spec};

use crate::error::{Context, Error, Kind, Result};
use crate::host::config::Config;
use crate::host::gpus::Hardware;
use crate::host::nvml::query::Scope;
use crate::ledger::{Holding, Lease, LeaseId, Ledger, Limit, Locked, Snapshot, State};
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, Inventory};
use crate::model::request::Request;
use crate::model::rules::Enforce;
use crate::placement;
use crate::placement::occupancy::{Books, Denial, Reading};
use crate::placement::{Card, Grant, refusal};
use crate::text;
use crate::workload::config_proto::ConfigProto;
use crate::workload::limits::Limits;
use crate::workload::{CONFIG_PROTO, Content, Edits};
use prost::Message;
use std::time::Duration;

/// How long an ended job's memory is given to leave NVML's figures.
const SETTLING: Duration = Duration::from_millis(250);

pub struct Allocator<'a> {
    pub config: &'a Config,
    pub ledger: Ledger,
    pub hardware: Hardware,
}

/// A lease that is in the ledger, with an empty folder.
pub struct Reservation {
    pub lease: Lease,
    pub gpus: Vec<Gpu>,
    pub limits: Limits,
}

pub struct Ask<'a> {
    pub request: &'a Request,
    /// All of the lease but its GPUs and limit.
    pub lease: Lease,
    /// Why the driver could not cap this workload, whatever the card.
    pub uncappable: Option<&'static str>,
    /// The record that the lease replaces in the same step: a place in the queue, or room handed over.
    pub place: Option<Lease>,
}

impl Ask<'_> {
    fn record(&self, locked: &mut Locked, lease: &Lease) -> Result<()> {
        locked.add(lease)?;
        self.place
            .as_ref()
            .map_or(Ok(()), |place| locked.remove(&place.id))
    }

    fn limit<'g>(&self, mut gpus: impl Iterator<Item = &'g Gpu>) -> Limit {
        if self.request.is_whole() {
            Limit::Whole
        } else if self.uncappable.is_none() && !self.lease.job && gpus.all(|gpu| gpu.cappable) {
            Limit::Hard
        } else {
            Limit::Advisory
        }
    }

    /// The books as this asker finds them, after those who wait ahead of it.
    fn books<'b>(
        &self,
        reading: &'b Reading,
        snapshot: &'b Snapshot,
        config: &Config,
    ) -> Books<'b> {
        let books = Books::new(
            reading,
            snapshot,
            config.rules(),
            self.place.as_ref().map(|place| &place.id),
        );
        match &self.place {
            None => books.after_waiters(u64::MAX),
            Some(place) if place.state == State::Waiting => books.after_waiters(place.since),
            Some(_) => books,
        }
    }
}

enum Attempt {
    Granted(Box<Reservation>),
    /// `settles`: only ended jobs' memory is in the way. `may_pass`: waiting could help.
    Refused {
        error: Error,
        settles: bool,
        may_pass: bool,
    },
}

impl<'a> Allocator<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        let hardware = Hardware::find(config)?;
        Ok(Self {
            config,
            ledger: Ledger::open(&config.state_dir)?,
            hardware,
        })
    }

    pub fn new_lease(&self, request: &Request, name: &str) -> Result<Lease> {
        let id = LeaseId::random().context("get random bytes")?;
        let lease = Lease::new(id, &self.ledger.me);
        Ok(Lease {
            name: text::clip(name, 256),
            request: request.record(),
            quota: self.config.quota_of(lease.uid),
            ..lease
        })
    }

    /// A lease that ends with this process.
    pub fn new_job(&self, request: &Request, name: &str, state: State) -> Result<Lease> {
        let mut lease = Lease {
            state,
            job: true,
            ..self.new_lease(request, name)?
        };
        if !lease.follow(std::process::id()) {
            return Err(Error::host("cannot find this process in /proc: mount it"));
        }
        Ok(lease)
    }

    /// Asks NVML only what the request needs.
    pub fn inventory(&self, request: &Request) -> Result<Inventory> {
        self.hardware.inventory(
            self.config,
            Scope {
                make_nodes: true,
                ..Scope::of(request)
            },
        )
    }

    /// Takes room now, or refuses.
    pub fn reserve(&self, ask: &Ask, inventory: Inventory) -> Result<Reservation> {
        let mut attempt = self.attempt(ask, inventory, Snapshot::default())?;
        if matches!(attempt, Attempt::Refused { settles: true, .. }) {
            std::thread::sleep(SETTLING);
            attempt = self.attempt(ask, self.inventory(ask.request)?, Snapshot::default())?;
        }
        match attempt {
            Attempt::Granted(reservation) => Ok(*reservation),
            Attempt::Refused { error, .. } => self.fall_back(ask, error),
        }
    }

    /// A lease of no GPU where the request allows that, else the refusal.
    fn fall_back(&self, ask: &Ask, refusal: Error) -> Result<Reservation> {
        if !ask.request.cpu_fallback || refusal.kind != Kind::NoRoom {
            return Err(refusal);
        }
        let reservation = self.reservation(ask, &[], &[], Limit::Advisory);
        ask.record(
            &mut self.ledger.lock_only(self.config.lock_timeout)?,
            &reservation.lease,
        )?;
        Ok(reservation)
    }

    fn attempt(&self, ask: &Ask, mut inventory: Inventory, earlier: Snapshot) -> Result<Attempt> {
        let (request, lease) = (ask.request, &ask.lease);
        self.check_cap_is_possible(ask)?;
        // What those who wait hold depends on cards that this request leaves out.
        let partial = inventory.gpus.len() < inventory.count as usize;
        let mut earlier = self.ledger.refresh(earlier)?;
        if partial
            && earlier
                .living()
                .any(|entry| entry.lease.state == State::Waiting)
        {
            inventory = self.hardware.inventory(
                self.config,
                Scope {
                    devices: &[],
                    ..Scope::of(request)
                },
            )?;
            earlier = self.ledger.refresh(earlier)?;
        }
        let reading = Reading::new(self.config, inventory, &earlier)?;
        reading.check_devices(request, &earlier)?;

        let mut locked = self.ledger.lock(self.config.lock_timeout, earlier)?;
        let snapshot: Snapshot = std::mem::take(&mut locked.snapshot);
        let books = ask.books(&reading, &snapshot, self.config);
        let grants = match books.decide(request, lease.uid, lease.quota) {
            Ok(grants) => grants,
            Err(denial) => {
                drop(locked);
                return Ok(Attempt::Refused {
                    error: books.refusal(request, lease.uid, &self.ledger.me, &denial),
                    settles: matches!(denial, Denial::NoRoom)
                        && placement::fits_if(request, &books.cards, &books.rules, Card::settled),
                    may_pass: books.may_pass(request, &denial),
                });
            }
        };
        let limit = ask.limit(grants.iter().map(|grant| &books.cards[grant.card].gpu));
        let reservation = self.reservation(ask, &grants, &books.cards, limit);
        ask.record(&mut locked, &reservation.lease)?;
        Ok(Attempt::Granted(Box::new(reservation)))
    }

    /// Refuses a share that must have a hard limit and could have none, whatever the GPU.
    fn check_cap_is_possible(&self, ask: &Ask) -> Result<()> {
        match ask.uncappable {
            Some(why) if self.config.enforce == Enforce::Require && !ask.request.is_whole() => Err(
                refusal::cap_required(&Fault::new(why, "ask for a whole GPU")),
            ),
            _ => Ok(()),
        }
    }

    fn reservation(
        &self,
        ask: &Ask,
        grants: &[Grant],
        cards: &[Card],
        limit: Limit,
    ) -> Reservation {
        let gpus: Vec<Gpu> = grants
            .iter()
            .map(|grant| cards[grant.card].gpu.clone())
            .collect();
        let holding = |(grant, gpu): (&Grant, &Gpu)| Holding {
            uuid: gpu.uuid.clone(),
            share: grant.share,
            capacity: gpu.capacity,
        };
        let mut lease = Lease {
            gpus: grants.iter().zip(&gpus).map(holding).collect(),
            limit,
            ..ask.lease.clone()
        };
        // Room that is handed over lasts as long as the engine's client does, through a pull of any length.
        if !lease.job {
            lease.expire_in(self.config.pending_timeout);
        }
        Reservation {
            lease,
            gpus,
            limits: Limits::new(ask.request, grants, cards, self.config, limit),
        }
    }

    pub fn write_folder(
        &self,
        reservation: &Reservation,
        edits: &mut Edits,
        label: Option<&str>,
    ) -> Result<()> {
        edits.folder.add(
            CONFIG_PROTO,
            Content::Bytes(ConfigProto::new(&reservation.limits).encode_to_vec().into()),
        );
        let written = edits
            .folder
            .write(&self.ledger.folder(&reservation.lease.id), label);
        written.map_err(|error| self.ledger.failure("write", &error))
    }

    /// Runs the rest of a start, and gives the room back if that fails.
    pub fn or_release<T>(
        &self,
        reservation: &Reservation,
        rest: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        rest().inspect_err(|_| drop(self.ledger.end(&reservation.lease.id)))
    }
}

/// One line in syslog for each decision.
pub fn log(config: &Config, outcome: std::result::Result<&Reservation, &Error>) {
    let line = match outcome {
        Ok(Reservation { lease, gpus, .. }) => {
            let each = gpus
                .iter()
                .zip(&lease.gpus)
                .map(|(gpu, held)| format!("{} of GPU {} ({})", held.share, gpu.index, gpu.uuid));
            let what = if gpus.is_empty() {
                "no GPU (fallback=cpu)".into()
            } else {
                text::join(each, ", ")
            };
            format!(
                "granted lease {} to uid {} for {}: {what}",
                lease.id, lease.uid, lease.name
            )
        }
        Err(error) => {
            format!(
                "refused uid {}: {}",
                crate::host::users::Identity::current().uid(),
                error.message().lines().next().unwrap_or_default()
            )
        }
    };
    crate::host::logging::syslog(config.syslog.as_deref(), &line);
}
