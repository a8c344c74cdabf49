//! Which GPUs a waiter can open. Only the waiter can find that out, so its record tells the others. They
//! would otherwise keep a GPU for it that it can never take.

use crate::allocate::Applicant;
use crate::error::{Error, Result};
use crate::model::gpu::{Gpu, GpuUuid, Inventory};
use crate::model::lease::Lease;
use crate::model::request::Key;
use crate::nvidia::driver::Driver;
use crate::text::join;

/// The applicant's record for the queue, without the GPUs that are closed to this process.
pub fn record(applicant: &Applicant, inventory: &Inventory, driver: &Driver) -> Result<Lease> {
    let mut record = applicant.waiter();
    let known = inventory.gpus.iter().filter(|gpu| gpu.uuid.is_known());
    let (closed, mut open): (Vec<&Gpu>, _) = known.partition(|gpu| driver.is_closed(gpu.minor));
    if closed.is_empty() {
        return Ok(record);
    }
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
