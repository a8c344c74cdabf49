//! Checks of the driver, the kernel and the ledger.

use super::{Report, Verdict};
use crate::engines::Root;
use crate::host::config::Config;
use crate::host::driver::Driver;
use crate::host::gpus::Hardware;
use crate::host::nvml::query::Scope;
use crate::ledger::Ledger;
use crate::ledger::status::{Status, describe_vanished};
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, Inventory};
use crate::model::rules::Enforce;
use crate::text::{counted, join};
use nix::unistd::{AccessFlags, access};
use std::os::unix::fs::MetadataExt;

impl Report {
    pub(super) fn driver(&mut self, config: &Config) {
        let read = |driver: Driver| {
            Ok((
                Hardware::Real(driver.clone()).inventory(config, Scope::default())?,
                driver,
            ))
        };
        let (inventory, driver) = match Driver::find(&config.driver_root).and_then(read) {
            Ok(found) => found,
            Err(error) => return self.fail("driver", &error),
        };
        let version = &inventory.driver_version;
        self.pass(
            "driver",
            format!("{version}, with {}", counted(inventory.gpus.len(), "GPU")),
        );
        for (index, fault) in inventory
            .gpus
            .iter()
            .filter_map(|gpu| Some((gpu.index, gpu.fault.as_ref()?)))
        {
            self.flag(
                Verdict::Fail,
                "gpu",
                format!("GPU {index} {}", fault.reason),
                &fault.remedy,
            );
        }
        // The ledger's own check says what is wrong with a ledger that cannot be read.
        for uuid in Status::with(config, Ok(inventory.clone()))
            .unwrap_or_default()
            .vanished
        {
            let remedy = "look for Xid errors in dmesg, end the lease's job, then reboot";
            self.flag(Verdict::Fail, "gpu", describe_vanished(&uuid), remedy);
        }
        match driver.shared_nodes(None) {
            Ok(nodes) => self.pass("nodes", join(nodes.iter().map(|node| &node.path), " ")),
            Err(error) => self.fail("nodes", &error),
        }
        match driver.files(version) {
            Ok(files) => self.pass(
                "libraries",
                format!("{} to mount, libcuda among them", files.libraries.len()),
            ),
            Err(error) => self.fail("libraries", &error),
        }
        let healthy: Vec<&Gpu> = inventory
            .gpus
            .iter()
            .filter(|gpu| gpu.fault.is_none())
            .collect();
        match join(
            healthy
                .iter()
                .filter(|gpu| gpu.persistent == Some(false))
                .map(|gpu| gpu.index),
            ", ",
        ) {
            off if off.is_empty() => self.pass("persistence", "no card has it off"),
            off => self.flag(
                Verdict::Warn,
                "persistence",
                format!("off on GPU {off}, so each start may take seconds"),
                "systemctl enable --now nvidia-persistenced, or nvidia-smi -pm 1",
            ),
        }
        self.limits(config, &inventory, &healthy);
    }

    fn limits(&mut self, config: &Config, inventory: &Inventory, gpus: &[&Gpu]) {
        if config.enforce == Enforce::Off {
            return self.pass("limits", "advisory: enforce is off");
        }
        let mut obstacles: Vec<&Fault> = gpus
            .iter()
            .filter_map(|gpu| gpu.uncappable.as_ref())
            .collect();
        obstacles.dedup();
        if obstacles.is_empty() && !gpus.is_empty() {
            self.pass(
                "limits",
                "hard for root's containers, advisory for the rest",
            );
        }
        for Fault { reason, remedy } in obstacles {
            if config.enforce == Enforce::Require {
                let remedy = format!("{remedy}, or set enforce = \"auto\"");
                self.flag(
                    Verdict::Fail,
                    "limits",
                    format!("hard ones are required, but {reason}"),
                    remedy,
                );
            } else if inventory.has_cap_call {
                self.flag(
                    Verdict::Warn,
                    "limits",
                    format!("advisory: {reason}"),
                    remedy,
                );
            } else {
                self.pass("limits", format!("advisory: {reason}"));
            }
        }
    }

    pub(super) fn ledger(&mut self, config: &Config) {
        let (ledger, folder) = (Ledger::at(&config.state_dir), config.state_dir.display());
        let create = format!("as root, run install -d -m 1777 {folder}");
        let Ok(found) = config.state_dir.metadata() else {
            return self.flag(
                Verdict::Fail,
                "ledger",
                format!("{folder} is missing, and only root can create it"),
                create,
            );
        };
        let writable = access(&config.state_dir, AccessFlags::W_OK)
            .map_err(|why| ledger.failure("write", &why.into()));
        let full = nix::sys::statvfs::statvfs(&config.state_dir)
            .is_ok_and(|space| space.blocks() > 0 && space.blocks_available() == 0);
        let snapshot = ledger
            .check()
            .and(writable)
            .and_then(|()| ledger.lock_only(config.lock_timeout).map(drop))
            .and_then(|()| ledger.snapshot());
        match snapshot {
            Err(error) => self.fail("ledger", &error),
            Ok(_) if full => self.fail(
                "ledger",
                &ledger.failure("write", &std::io::ErrorKind::StorageFull.into()),
            ),
            Ok(_) if found.mode() & 0o022 == 0 => self.flag(
                Verdict::Warn,
                "ledger",
                format!("only its owner can write {folder}"),
                create,
            ),
            Ok(snapshot) => match snapshot.ignored.first() {
                Some((id, why)) => self.flag(
                    Verdict::Warn,
                    "ledger",
                    format!("{id}.lease is ignored ({why})"),
                    format!("tfgpu release {id}"),
                ),
                None => self.pass(
                    "ledger",
                    format!(
                        "{folder}, with {}",
                        counted(snapshot.living().count(), "record")
                    ),
                ),
            },
        }
    }

    pub(super) fn selinux(&mut self, root: &Root) {
        let is_on = |path| {
            root.read(path)
                .ok()
                .flatten()
                .map(|text| text.starts_with('1'))
        };
        match (
            is_on("/sys/fs/selinux/enforce"),
            is_on("/sys/fs/selinux/booleans/container_use_devices"),
        ) {
            (Some(true), Some(false)) => self.flag(
                Verdict::Fail,
                "selinux",
                "it keeps rootless containers from opening the GPU's nodes",
                "setsebool -P container_use_devices on",
            ),
            (Some(true), _) => self.pass("selinux", "enforcing, and containers may use devices"),
            _ => self.pass("selinux", "not enforcing"),
        }
    }
}
