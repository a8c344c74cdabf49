//! Keeps this process's part of the budget in step with its accounts.

use crate::driver;
use crate::types::{Device, Error, Result, ask};
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use cap::accounts::{self, Accounts, Memory, Name};
use cap::budget::{Budget, STEP};
use cap::peaks::Peaks;
use cap::per_process::PerProcess;
use cap::system::{self, tell};
use cap::terms::{Gpu, Size};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// It is `None` until the budget file has been read.
static METER: PerProcess<Option<Meter>> = PerProcess::new();

pub struct Meter {
    pub budget: Budget,
    pub accounts: Accounts,
    pub peaks: Peaks,
    /// How many steps of each GPU this process had when it last published.
    published: BTreeMap<Gpu, u64>,
    /// Each device that has been looked up.
    gpus: BTreeMap<Device, Gpu>,
}

impl Meter {
    /// Makes the budget show what the accounts do, even if that overdraws the share.
    pub fn publish(&mut self, gpu: Gpu) -> system::Result<()> {
        let charge = self.accounts.charge(gpu);
        self.budget.hold(gpu, charge)?;
        let steps = charge.div_ceil(STEP);
        let has_grown = steps > self.published.insert(gpu, steps).unwrap_or(0);
        if has_grown && gpu != self.budget.terms.elsewhere {
            // Beyond the share, the sum may include a request that is about to be refused.
            let share = self.budget.size(gpu)?.present;
            self.peaks.note_use(self.budget.used(gpu)?.min(share));
        }
        Ok(())
    }

    fn release(&mut self, gpu: Gpu, reference: accounts::Reference) -> system::Result<()> {
        self.accounts.release(reference);
        self.publish(gpu)
    }
}

/// `work` holds a mutex, so it must not call the driver. If the budget cannot be used, the user is
/// told why and the result is a refusal, because the workload must not run uncapped.
pub fn with<T>(work: impl FnOnce(&mut Meter) -> system::Result<T>) -> Result<T> {
    METER.with(|meter| work(opened(meter)?)).map_err(|cause| {
        static WAS_TOLD: AtomicBool = AtomicBool::new(false);
        if !WAS_TOLD.swap(true, Relaxed) {
            tell(format_args!(
                "GPU memory is refused, because the share's budget cannot be used ({cause}): \
                 start the container or job again"
            ));
        }
        Error::OUT_OF_MEMORY
    })
}

/// For work that can be left undone. With no budget nothing was counted, and `with` has said why.
pub fn if_possible(work: impl FnOnce(&mut Meter) -> system::Result<()>) {
    with(work).unwrap_or_default();
}

/// Looks something up in the accounts.
pub fn find<T>(look: impl FnOnce(&Accounts) -> Option<T>) -> Option<T> {
    with(|meter| Ok(look(&meter.accounts))).unwrap_or_default()
}

fn opened(meter: &mut Option<Meter>) -> system::Result<&mut Meter> {
    if let Some(meter) = meter {
        return Ok(meter);
    }
    Ok(meter.insert(Meter {
        budget: Budget::beside(&driver::PATH)?,
        accounts: Accounts::default(),
        peaks: Peaks::beside(&driver::PATH)?,
        published: BTreeMap::new(),
        gpus: BTreeMap::new(),
    }))
}

/// It goes by UUID, since a program can renumber the devices.
pub fn gpu_of(device: Device) -> Result<Gpu> {
    if let Some(known) = with(|meter| Ok(meter.gpus.get(&device).copied()))? {
        return Ok(known);
    }
    let uuid = as_nvml_spells(ask(|uuid| driver::cuDeviceGetUuid(uuid, device))?);
    with(|meter| {
        let terms = &meter.budget.terms;
        let gpu = terms.find(&uuid).unwrap_or(terms.elsewhere);
        if gpu == terms.elsewhere {
            tell(format_args!(
                "this program uses {uuid}, which is not in its lease: \
                 keep tfgpu's variables in its environment"
            ));
        }
        meter.gpus.insert(device, gpu);
        Ok(gpu)
    })
}

pub fn size_of_share(gpu: Gpu) -> Result<Size> {
    with(|meter| meter.budget.size(gpu))
}

/// What the lease's processes have left of the share's present size.
pub fn room_on(gpu: Gpu) -> Result<u64> {
    with(|meter| meter.budget.room(gpu))
}

fn as_nvml_spells(uuid: [u8; 16]) -> String {
    let mut text = format!("{:032x}", u128::from_be_bytes(uuid));
    for at in [20, 16, 12, 8] {
        text.insert(at, '-');
    }
    format!("GPU-{text}")
}

/// Keeps a block charged while a call is under way. Dropping it gives the memory back, unless a name
/// still has the block. The default one is for memory that is not counted.
#[derive(Default)]
#[must_use]
pub struct Charge(Option<(Gpu, accounts::Reference)>);

impl Charge {
    /// `None` if the memory does not fit in the share.
    pub fn try_new(memory: Memory) -> Result<Option<Self>> {
        with(|meter| {
            let wanted = meter
                .accounts
                .charge(memory.gpu)
                .saturating_add(memory.bytes);
            if !meter.budget.try_hold(memory.gpu, wanted)? {
                return Ok(None);
            }
            Ok(Some(Self(Some((memory.gpu, meter.accounts.open(memory))))))
        })
    }

    /// For memory that the driver has already taken, and that cannot be refused.
    pub fn regardless(memory: Memory) -> Result<Self> {
        with(|meter| {
            let wanted = meter
                .accounts
                .charge(memory.gpu)
                .saturating_add(memory.bytes);
            meter.budget.hold(memory.gpu, wanted)?;
            Ok(Self(Some((memory.gpu, meter.accounts.open(memory)))))
        })
    }

    /// One more reference to a block that has a name.
    pub fn shared_with(name: Name) -> Self {
        Self::of_named(name, Accounts::share)
    }

    /// Takes a name away. That must come before the driver frees it, because another thread can be
    /// given the same address at once.
    pub fn taken_from(name: Name) -> Self {
        Self::of_named(name, Accounts::take)
    }

    fn of_named(name: Name, get: fn(&mut Accounts, Name) -> Option<accounts::Reference>) -> Self {
        let found = with(|meter| {
            let gpu = meter.accounts.find(name).map(|memory| memory.gpu);
            Ok(gpu.zip(get(&mut meter.accounts, name)))
        });
        Self(found.unwrap_or_default())
    }

    /// Keeps the block charged until the name is taken away.
    pub fn keep_as(mut self, name: Name) {
        let Some((gpu, reference)) = self.0.take() else {
            return;
        };
        if_possible(|meter| {
            meter.accounts.name(reference, name);
            meter.publish(gpu)
        });
    }

    /// Ends it as part of a larger change, which the caller then publishes.
    pub fn end_in(mut self, accounts: &mut Accounts) {
        if let Some((_, reference)) = self.0.take() {
            accounts.release(reference);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some((gpu, reference)) = self.0.take() {
            if_possible(|meter| meter.release(gpu, reference));
        }
    }
}
