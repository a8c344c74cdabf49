//! Which GPUs a waiter can open. Only the waiter can find that out, so its record tells the others. They
//! would otherwise keep a GPU for it that it can never take.

use crate::allocate::Applicant;
use crate::error::{Error, Result};
use crate::model::gpu::{Gpu, GpuUuid, Inventory};
use crate::model::lease::Lease;
use crate::model::request::Key;
use crate::nvidia::driver::Driver;
use crate::text::join;

/// The GPUs that this process can open. `None` if it can open them all.
pub fn open_gpus(inventory: &Inventory, driver: &Driver) -> Option<Vec<Gpu>> {
    let known = inventory.gpus.iter().filter(|gpu| gpu.uuid.is_known());
    let (closed, open): (Vec<&Gpu>, _) = known.partition(|gpu| driver.is_closed(gpu.minor));
    if closed.is_empty() {
        return None;
    }
    Some(open.into_iter().cloned().collect())
}

/// The applicant's record for the queue, kept to the `open_gpus`.
pub fn record(applicant: &Applicant, open: Option<&[Gpu]>) -> Result<Lease> {
    let mut record = applicant.waiter();
    let Some(open) = open else {
        return Ok(record);
    };
    let mut open = Vec::from_iter(open);
    if record.given.is_empty() {
        record.given = uuids(&open);
    }
    open.retain(|gpu| applicant.request.allows(gpu));
    if open.is_empty() {
        return Err(Error::host("this user may open none of the job's GPUs"));
    }
    let devices = join(uuids(&open), " ");
    record.request.insert(Key::Devices.name().into(), devices);
    Ok(record)
}

fn uuids(gpus: &[&Gpu]) -> Vec<GpuUuid> {
    gpus.iter().map(|gpu| gpu.uuid.clone()).collect()
}
