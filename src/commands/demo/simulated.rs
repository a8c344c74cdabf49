//! The made-up host that the demo uses on a machine with no GPU.

use crate::model::driver::{DeviceNode, DriverFiles, HostFile, SMI, SharedParts, gpu_node_path};
use crate::model::gpu::{Gpu, GpuUuid, Inventory};
use crate::model::units::Bytes;
use crate::nvidia::gpus::SimulatedHost;

const DRIVER_VERSION: &str = "580.95.05";
const GPU_MAJOR: i64 = 195;
const UVM_MAJOR: i64 = 509;

pub fn host() -> SimulatedHost {
    // As on real hosts, the minors are not in index order.
    let mut gpus = vec![
        gpu(0, 1, "A100 80GB", Bytes::mib(81_037)),
        gpu(1, 0, "A100 80GB", Bytes::mib(81_037)),
    ];
    // A program outside tfgpu, which the driver does not name, is using the first GPU.
    gpus[0].used = Bytes::mib(50_000);
    gpus[0].processes = None;
    gpus[0].utilization = Some(90);
    let gpu_nodes = gpus
        .iter()
        .map(|gpu| node(&gpu_node_path(gpu.minor), GPU_MAJOR, gpu.minor));
    SimulatedHost {
        gpu_nodes: gpu_nodes.collect(),
        shared: shared_parts(),
        inventory: Inventory {
            driver_version: DRIVER_VERSION.into(),
            count: gpus.len(),
            gpus,
            ..Inventory::default()
        },
    }
}

fn gpu(index: u32, minor: u32, name: &str, capacity: Bytes) -> Gpu {
    Gpu {
        index,
        uuid: GpuUuid(format!("GPU-51300000-0000-0000-0000-00000000000{index}")),
        name: name.into(),
        minor,
        capacity,
        utilization: Some(0),
        processes: Some(Vec::new()),
        ..Gpu::default()
    }
}

fn shared_parts() -> SharedParts {
    let libraries = ["libcuda", "libnvidia-ml", "libnvidia-ptxjitcompiler"].map(|name| HostFile {
        source: format!("/usr/lib64/{name}.so.{DRIVER_VERSION}").into(),
        name: format!("{name}.so.1"),
    });
    SharedParts {
        files: DriverFiles {
            libraries: libraries.into(),
            programs: vec![HostFile {
                source: "/usr/bin/nvidia-smi".into(),
                name: SMI.into(),
            }],
            ..DriverFiles::default()
        },
        nodes: vec![
            node("/dev/nvidiactl", GPU_MAJOR, 255),
            node("/dev/nvidia-uvm", UVM_MAJOR, 0),
            node("/dev/nvidia-uvm-tools", UVM_MAJOR, 1),
        ],
    }
}

fn node(path: &str, major: i64, minor: u32) -> DeviceNode {
    DeviceNode {
        path: path.into(),
        source: path.into(),
        major,
        minor: minor.into(),
    }
}
