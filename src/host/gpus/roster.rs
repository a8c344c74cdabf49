//! The GPUs that the kernel module knows, whether or not NVML can open them.

use crate::error::{Error, Result};
use crate::host::driver::Driver;
use crate::host::nvml::child::Child;
use crate::model::gpu::{Gpu, GpuUuid};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use std::{fs, path::Path};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    /// Its place in PCI order, which is its `nvidia-smi` index while every GPU opens.
    pub index: u32,
    pub pci: String,
    pub minor: u32,
    pub name: String,
    /// Some GPUs tell it only once they have been opened.
    pub uuid: Option<GpuUuid>,
}

impl Listed {
    /// Empty where it is unknown, as a `Gpu`'s is.
    pub fn uuid_or_empty(&self) -> GpuUuid {
        self.uuid.clone().unwrap_or_default()
    }

    /// This GPU as far as it is known without NVML.
    pub fn unread(&self) -> Gpu {
        Gpu {
            index: self.index,
            uuid: self.uuid_or_empty(),
            name: self.name.clone(),
            minor: self.minor,
            pci: Some(self.pci.clone()),
            ..Gpu::default()
        }
    }
}

#[derive(Debug, Default)]
pub struct Roster {
    /// In index order.
    pub present: Vec<Listed>,
    /// Those that the kernel module listed earlier. They keep their indices, so that no other GPU moves up.
    pub gone: Vec<Listed>,
    /// Whether it differs from the earlier list.
    pub is_news: bool,
}

impl Roster {
    pub fn new(listed: Vec<Listed>, earlier: Vec<Listed>) -> Self {
        // An empty list is more likely to be masked, or an unloaded module's, than a host with no GPU left.
        if listed.is_empty() {
            return Self::default();
        }
        let is_present = |gpu: &Listed| listed.iter().any(|present| present.pci == gpu.pci);
        let mut all = listed.clone();
        all.extend(earlier.iter().filter(|gpu| !is_present(gpu)).cloned());
        // A PCI domain can have more than four digits.
        all.sort_by_key(|gpu| (gpu.pci.len(), gpu.pci.clone()));
        for (index, gpu) in (0..).zip(&mut all) {
            gpu.index = index;
        }
        let is_news = all != earlier;
        let (present, gone) = all.into_iter().partition(is_present);
        Self {
            present,
            gone,
            is_news,
        }
    }

    /// In index order.
    pub fn all(&self) -> Vec<&Listed> {
        let mut all: Vec<&Listed> = self.present.iter().chain(&self.gone).collect();
        all.sort_by_key(|gpu| gpu.index);
        all
    }
}

/// With no indices yet. It is empty where the module is not loaded, or its part of `/proc` is masked.
pub fn read(driver: &Driver, timeout: Duration) -> Result<Vec<Listed>> {
    let folder = driver.module_folder().join("gpus");
    if !folder.exists() {
        return Ok(Vec::new());
    }
    // Older modules take the driver's locks to answer, so even this can hang.
    let mut child = Child::spawn(|send| send(&list(&folder)))?;
    child.receive(Instant::now() + timeout).map_err(|_| {
        Error::host(format!(
            "the NVIDIA kernel module did not list its GPUs within {}: look for Xid errors in dmesg, then reboot",
            humantime::format_duration(timeout)
        ))
    })
}

fn list(folder: &Path) -> Vec<Listed> {
    let mut roster = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let information = fs::read_to_string(entry.path().join("information")).unwrap_or_default();
        roster.extend(parse(&entry.file_name().to_string_lossy(), &information));
    }
    roster
}

/// `None` for a GPU that the admin has excluded from the driver, which NVML never counts.
fn parse(pci: &str, information: &str) -> Option<Listed> {
    let field = |name: &str| {
        information
            .lines()
            .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    };
    if field("GPU Excluded") == Some("Yes") {
        return None;
    }
    // A module that does not know the UUID leaves the line out, or fills it with question marks.
    let uuid = field("GPU UUID").filter(|uuid| !uuid.contains('?'));
    Some(Listed {
        index: 0,
        pci: pci.to_owned(),
        minor: field("Device Minor")?.parse().ok()?,
        name: field("Model").unwrap_or_default().to_owned(),
        uuid: uuid.map(|uuid| GpuUuid(uuid.to_owned())),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_numbered_in_pci_order_without_the_excluded() {
        let folder = tempfile::tempdir().unwrap();
        for (pci, lines) in [
            (
                "10000:01:00.0",
                "GPU UUID: \t GPU-????????-????-????-????-????????????\nDevice Minor: \t 0\n",
            ),
            ("2000:01:00.0", "Device Minor: \t 3\nGPU Excluded:\t No\n"),
            (
                "0000:3b:00.0",
                "Model: \t\t Tesla T4\nGPU UUID: \t GPU-aa\nDevice Minor: \t 2\n",
            ),
            ("0000:01:00.0", "Device Minor: \t 1\nGPU Excluded:\t Yes\n"),
        ] {
            fs::create_dir(folder.path().join(pci)).unwrap();
            fs::write(folder.path().join(pci).join("information"), lines).unwrap();
        }
        let listed = |index, pci: &str, minor| Listed {
            index,
            pci: pci.into(),
            minor,
            ..Listed::default()
        };
        let first = Listed {
            name: "Tesla T4".into(),
            uuid: Some(GpuUuid("GPU-aa".into())),
            ..listed(0, "0000:3b:00.0", 2)
        };
        assert_eq!(
            Roster::new(list(folder.path()), Vec::new()).present,
            [
                first,
                listed(1, "2000:01:00.0", 3),
                listed(2, "10000:01:00.0", 0)
            ]
        );
    }
}
