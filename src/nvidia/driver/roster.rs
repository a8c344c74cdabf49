//! The GPUs that the kernel module knows, whether or not NVML can open them.

use super::Driver;
use crate::error::{Error, Result};
use crate::host::child::Child;
use crate::host::files;
use crate::host::logging::OrLog;
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, GpuUuid};
use crate::model::request::Selector;
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

/// One GPU in the kernel module's list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    /// The GPU's place in PCI order, which is its `nvidia-smi` index while every GPU opens.
    pub index: u32,
    pub pci: String,
    pub minor: u32,
    pub name: String,
    /// The kernel module learns some GPUs' UUIDs only when they are first opened.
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

    /// The module does not list MIG devices, and may not know a UUID yet.
    pub fn may_be_named_by(&self, selector: &Selector) -> bool {
        match &self.uuid {
            Some(uuid) if !selector.is_of_mig_device() => selector.matches(self.index, uuid),
            _ => selector.may_match(self.index),
        }
    }

    fn is_among(&self, list: &[Self]) -> bool {
        list.iter().any(|other| other.pci == self.pci)
    }

    pub fn with_fault(&self, fault: Fault) -> Gpu {
        Gpu {
            fault: Some(fault),
            ..self.unread()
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
    pub has_changed: bool,
}

impl Roster {
    pub fn new(listed: Vec<Listed>, earlier: Vec<Listed>) -> Self {
        // An empty list is more likely to be masked, or an unloaded module's, than a host with no GPU left.
        if listed.is_empty() {
            return Self::default();
        }
        let mut all = listed.clone();
        all.extend(earlier.iter().filter(|gpu| !gpu.is_among(&listed)).cloned());
        // A PCI domain can have more than four digits.
        all.sort_by_key(|gpu| (gpu.pci.len(), gpu.pci.clone()));
        for (index, gpu) in (0..).zip(&mut all) {
            gpu.index = index;
        }
        let has_changed = all != earlier;
        let (present, gone) = all.into_iter().partition(|gpu| gpu.is_among(&listed));
        Self {
            present,
            gone,
            has_changed,
        }
    }

    /// In index order.
    pub fn all(&self) -> Vec<&Listed> {
        let mut all: Vec<&Listed> = self.present.iter().chain(&self.gone).collect();
        all.sort_by_key(|gpu| gpu.index);
        all
    }
}

impl Driver {
    /// The kernel module's list, with no indices yet. It is empty where the module is not loaded, or
    /// where its part of `/proc` is masked.
    pub fn list_gpus(&self, timeout: Duration) -> Result<Vec<Listed>> {
        let folder = self.module_folder().join("gpus");
        if !folder.exists() {
            return Ok(Vec::new());
        }
        // Older modules take the driver's locks to answer, so even this can hang.
        let mut child = Child::spawn(|send| send(&list(&folder)))?;
        child.receive(Instant::now() + timeout).map_err(|_| {
            let time = humantime::format_duration(timeout);
            Error::host(format!(
                "the NVIDIA kernel module did not list its GPUs within {time}"
            ))
            .with_remedy("look for Xid errors in dmesg, then reboot")
        })
    }
}

fn list(folder: &Path) -> Vec<Listed> {
    let mut listed = Vec::new();
    for gpu in files::list(folder) {
        let path = gpu.path().join("information");
        if let Some(information) =
            fs::read_to_string(&path).or_log(format_args!("read {}", path.display()))
        {
            listed.extend(parse(&gpu.file_name().to_string_lossy(), &information));
        }
    }
    listed
}

/// `None` for a GPU that the admin has excluded from the driver, which NVML never counts.
fn parse(pci: &str, information: &str) -> Option<Listed> {
    if field(information, "GPU Excluded") == Some("Yes") {
        return None;
    }
    // A module that does not know the UUID leaves the line out, or fills it with question marks.
    let uuid = field(information, "GPU UUID").filter(|uuid| !uuid.contains('?'));
    let minor = field(information, "Device Minor")
        .unwrap_or_default()
        .parse();
    Some(Listed {
        index: 0,
        pci: pci.to_owned(),
        minor: minor.or_log(format_args!("read the minor of the GPU at {pci}"))?,
        name: field(information, "Model").unwrap_or_default().to_owned(),
        uuid: uuid.map(|uuid| GpuUuid(uuid.to_owned())),
    })
}

/// The value in the line `NAME: VALUE`.
fn field<'a>(information: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = information.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(key, _)| *key == name)?;
    Some(value.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kernel module prints question marks for a UUID that it has not read from the GPU.
    const UUID_NOT_KNOWN_YET: &str =
        "GPU UUID: \t GPU-????????-????-????-????-????????????\nDevice Minor: \t 0\n";

    #[test]
    fn gpus_are_numbered_in_pci_order_without_the_excluded() {
        let folder = tempfile::tempdir().unwrap();
        for (pci, lines) in [
            ("10000:01:00.0", UUID_NOT_KNOWN_YET),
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
