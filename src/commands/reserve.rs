//! `tfgpu reserve` and `tfgpu unreserve`.

use super::cordon::GpuSelection;
use super::output::{self, Exit};
use crate::allocate::lookup;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::{calendar, users};
use crate::ledger::{Ledger, reserved};
use crate::model::gpu::GpuUuid;
use crate::model::snapshot::Snapshot;
use crate::model::who::Who;
use crate::text::excerpt;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: GpuSelection,
    /// The user or the Unix group that may use the GPUs
    #[arg(long = "for", value_name = "USER|@GROUP", value_parser = Who::parse)]
    holder: Who,
    /// The start, such as 2d or 2027-01-10 [default: now]
    #[arg(long, value_name = "TIME", value_parser = calendar::from)]
    from: Option<u64>,
    /// The deadline, such as 3d, '2027-01-15 18:00', or 2027-01-15 for the end of that day
    #[arg(long, value_name = "TIME", value_parser = calendar::until)]
    until: u64,
}

pub fn reserve(args: &Args, config: &Config) -> Result<Exit> {
    if !users::exists(&args.holder) {
        return Err(Error::request(format!("this host has no {}", args.holder))
            .with_remedy("give a user's name, or @ and a group's"));
    }
    let from = args.from.unwrap_or(0);
    if from >= args.until {
        return Err(Error::request("the reservation would end before it begins")
            .with_remedy("give a later --until. A duration counts from now, and not from --from"));
    }
    let snapshot = Ledger::at(&config.state_dir).snapshot()?;
    let terms = reserved::describe(&args.holder, from, args.until);
    let mut said = String::new();
    for uuid in args.which.uuids(config)?.into_iter().map(GpuUuid) {
        let replaced = reserved::add(&config.data_dir, &uuid, &args.holder, from..args.until)?;
        said += &format!("reserved {uuid} {terms}\n");
        for earlier in replaced {
            said += &match args.from {
                Some(_) => format!("  that time is taken from the reservation {earlier}\n"),
                None => format!("  it is no longer reserved {earlier}\n"),
            };
        }
        said += &others_leases(&uuid, &args.holder, &snapshot);
    }
    output::print(said)?;
    Ok(Exit::Success)
}

fn others_leases(uuid: &GpuUuid, holder: &Who, snapshot: &Snapshot) -> String {
    let mut lines = String::new();
    for entry in &snapshot.living {
        if entry.lease.share_of(uuid).is_some() && !users::includes(holder, entry.lease.uid) {
            let lease = lookup::describe(entry);
            lines += &format!("  {lease} keeps running, unless you end it with tfgpu stop\n");
        }
    }
    lines
}

pub fn unreserve(which: &GpuSelection, config: &Config) -> Result<Exit> {
    let current = reserved::read(&config.data_dir);
    let uuids = if which.all {
        current.keys().cloned().collect()
    } else {
        Vec::from_iter(which.uuids(config)?.into_iter().map(GpuUuid))
    };
    let mut said = String::new();
    for uuid in uuids {
        reserved::remove(&config.data_dir, &uuid)?;
        let name = excerpt(&uuid.0);
        if !current.contains_key(&uuid) {
            said += &format!("{name} was not reserved\n");
        }
        for was in current.get(&uuid).into_iter().flatten() {
            said += &format!("{name} is no longer reserved {}\n", was.description);
        }
    }
    output::print(said)?;
    Ok(Exit::Success)
}
