//! Simulated MIG devices.

use super::MIB;
use super::driver::Card;
use super::host::MAJOR;

pub const CAPABILITY_MAJOR: u64 = MAJOR + 2;
const GPU_INSTANCES: u32 = 15;
const COMPUTE_INSTANCES: u32 = 8;

#[derive(Clone, Debug)]
pub struct MigDevice {
    /// Its index within its GPU.
    pub slot: u32,
    pub profile: &'static str,
    pub gpu_instance: u32,
    pub compute_instance: u32,
    /// In MiB.
    pub capacity: u64,
    /// Each process's PID, and the MiB that it uses.
    pub processes: Vec<(u32, u64)>,
}

impl MigDevice {
    /// The only device of a GPU instance, whose ID differs from the slot.
    pub fn new(slot: u32, profile: &'static str, capacity: u64) -> Self {
        Self {
            slot,
            profile,
            gpu_instance: slot + 7,
            compute_instance: 0,
            capacity,
            processes: Vec::new(),
        }
    }

    pub fn uuid(&self, parent: &Card) -> String {
        format!(
            "MIG-b{:x}{:x}00000-1111-2222-3333-444444444444",
            parent.minor, self.slot
        )
    }

    /// The minors of the nodes for its GPU instance and its compute instance.
    pub fn capabilities(&self, parent: &Card) -> [u32; 2] {
        let first = minor_of_gpu_instance(parent.minor, self.gpu_instance);
        [first, first + 1 + self.compute_instance]
    }

    pub(super) fn scenario_lines(&self, parent: &Card) -> Vec<String> {
        let used: u64 = self.processes.iter().map(|(_, mib)| mib).sum();
        let mut lines = vec![
            "instance".to_owned(),
            format!("uuid {}", self.uuid(parent)),
            format!("name {} MIG {}", parent.name, self.profile),
            format!("slot {}", self.slot),
            format!("gpu_instance {}", self.gpu_instance),
            format!("compute_instance {}", self.compute_instance),
            format!("total {}", self.capacity * MIB),
            format!("used {}", used * MIB),
        ];
        for (pid, mib) in &self.processes {
            lines.push(format!("process {pid} {}", mib * MIB));
        }
        lines
    }
}

/// The kernel module numbers `config` and `monitor` first.
fn minor_of_gpu_instance(gpu_minor: u32, instance: u32) -> u32 {
    3 + (gpu_minor * GPU_INSTANCES + instance) * (1 + COMPUTE_INSTANCES)
}

/// The kernel module's `mig-minors`, which lists every instance that there could be.
pub fn minors_table(gpus: u32) -> String {
    let mut table = "config 1\nmonitor 2\n".to_owned();
    for gpu in 0..gpus {
        for instance in 0..GPU_INSTANCES {
            let first = minor_of_gpu_instance(gpu, instance);
            table += &format!("gpu{gpu}/gi{instance}/access {first}\n");
            for compute in 0..COMPUTE_INSTANCES {
                let minor = first + 1 + compute;
                table += &format!("gpu{gpu}/gi{instance}/ci{compute}/access {minor}\n");
            }
        }
    }
    table
}
