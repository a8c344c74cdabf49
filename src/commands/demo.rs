//! `tfgpu demo`: a few requests through the real pipeline, on a throwaway ledger.

use super::output as report;
use super::status::table;
use crate::allocate::{Allocator, Origin, Reservation};
use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::host::driver::nodes::Node;
use crate::host::driver::{Files, HostFile};
use crate::host::gpus::Hardware;
use crate::host::nvml::query::Scope;
use crate::ledger::Ledger;
use crate::ledger::status::Status;
use crate::model::gpu::{Gpu, GpuUuid, Inventory};
use crate::model::rules::Enforce;
use crate::model::units::Bytes;
use crate::text;
use crate::workload as edits;
use crate::workload::config_proto::ConfigProto;
use crate::workload::oci::Spec;
use prost::Message;
use serde_json::{Value, json};

const SIMULATED_DRIVER: &str = "580.95.05";

pub fn run(config: Config) -> Result<()> {
    let scratch = tempfile::tempdir().context("make a temporary folder for the demo's ledger")?;
    let config = Config {
        state_dir: scratch.path().join("ledger"),
        data_dir: scratch.path().join("data"),
        driver_root: config.driver_root,
        enforce: Enforce::Off,
        ..Config::default()
    };
    let (hardware, which) = match usable_hardware(&config) {
        Some(hardware) => (hardware, "This host's GPUs"),
        None => (simulated(), "A SIMULATED host, as NVML gives no GPU here"),
    };
    let allocator = Allocator {
        config: &config,
        ledger: Ledger::open(&config.state_dir)?,
        hardware,
    };
    let inventory = || allocator.hardware.inventory(&config, Scope::default());
    let mut out = format!("{which}. No container is started.\n");

    let all = format!("count={}", inventory()?.count);
    let requests = [
        ("train", "fraction=0.25"),
        ("notebook", "memory=2GiB"),
        ("sweep", "fraction=1/2"),
        ("big", &all),
    ];
    for (number, (name, annotation)) in requests.into_iter().enumerate() {
        out += &format!("\n$ podman run --name {name} --annotation tfgpu.{annotation} IMAGE\n");
        match start(&allocator, name, annotation) {
            Ok((spec, reservation)) => {
                let each = reservation.gpus.iter().zip(&reservation.lease.gpus);
                let each = each.map(|(gpu, held)| {
                    format!(
                        "{} of GPU {} ({})",
                        held.share,
                        gpu.index,
                        text::plain(&gpu.name)
                    )
                });
                out += &format!("  gets     {}\n", text::join(each, ", "));
                if number == 0 {
                    out += &changes(&spec, &allocator, &reservation)?;
                }
            }
            Err(error) => out += &format!("{error}\n"),
        }
    }
    out += "\n$ tfgpu status\n";
    report::stdout(
        out + &table::render(
            &Status::with(&config, inventory())?,
            table::Style::for_stdout(),
        ),
    )
}

fn usable_hardware(config: &Config) -> Option<Hardware> {
    let hardware = Hardware::find(config).ok()?;
    let inventory = hardware.inventory(config, Scope::default()).ok()?;
    hardware.shared(config, &inventory.driver_version).ok()?;
    inventory
        .gpus
        .iter()
        .any(|gpu| gpu.fault.is_none())
        .then_some(hardware)
}

fn start(allocator: &Allocator, name: &str, annotation: &str) -> Result<(Spec, Reservation)> {
    let (key, value) = annotation.split_once('=').unwrap_or_default();
    let spec = json!({
        "hostname": name,
        "process": {"env": []},
        "annotations": {format!("tfgpu.{key}"): value},
        "linux": {"resources": {"devices": [{"allow": false, "access": "rwm"}]}},
    });
    allocator.edit_own_spec(&spec, Origin::default())
}

/// What the edited spec and the written `config.pb` hold.
fn changes(spec: &Spec, allocator: &Allocator, reservation: &Reservation) -> Result<String> {
    let field = |pointer, key: &'static str| {
        spec.items(pointer)
            .iter()
            .filter_map(move |item| item[key].as_str())
    };
    let (nodes, mounts): (Vec<&str>, Vec<&str>) = field("/linux/devices", "path")
        .chain(field("/mounts", "destination"))
        .partition(|at| at.starts_with("/dev/"));
    let env: Vec<&str> = spec
        .items("/process/env")
        .iter()
        .filter_map(Value::as_str)
        .collect();
    let main = ["CUDA_VISIBLE_DEVICES=", "TFGPU_MEMORY_MIB="];
    let shown: Vec<&str> = env
        .iter()
        .copied()
        .filter(|entry| main.iter().any(|key| entry.starts_with(key)))
        .collect();
    let path = allocator
        .ledger
        .folder(&reservation.lease.id)
        .join(edits::CONFIG_PROTO);
    let bytes = std::fs::read(&path).context(format!("read {}", path.display()))?;
    let proto = ConfigProto::decode(&bytes[..]).context(format!("decode {}", path.display()))?;
    Ok(format!(
        "  devices  {}\n  env      {} and {} more\n  mounts   {} and {} of the driver\n  {}  {}\n",
        nodes.join(" "),
        shown.join(" "),
        env.len() - shown.len(),
        edits::MOUNT_POINT,
        text::counted(mounts.len().saturating_sub(1), "file"),
        edits::CONFIG_PROTO,
        proto
            .text()
            .replace(" gpu_options", "\n    gpu_options")
            .replace(" allow_growth", "\n      allow_growth"),
    ))
}

fn simulated() -> Hardware {
    let cards = [
        ("A100 80GB", 81_037, 50_000, 2),
        ("A100 80GB", 81_037, 0, 0),
        ("RTX A6000", 48_571, 0, 1),
    ];
    let gpu = |(index, (name, capacity, used, minor)): (u32, (&str, u64, u64, u32))| Gpu {
        index,
        uuid: GpuUuid(format!("GPU-51300000-0000-0000-0000-00000000000{index}")),
        name: name.into(),
        minor,
        capacity: Bytes::mib(capacity),
        used: Bytes::mib(used),
        processes: Some(Vec::new()),
        ..Gpu::default()
    };
    let gpus: Vec<Gpu> = (0..).zip(cards).map(gpu).collect();
    let library = |name: &str| HostFile {
        source: format!("/usr/lib64/{name}.so.{SIMULATED_DRIVER}").into(),
        name: format!("{name}.so.1"),
    };
    let libraries = ["libcuda", "libnvidia-ml", "libnvidia-ptxjitcompiler"]
        .map(library)
        .into();
    let numbers = [
        ("ctl", 195, 255),
        ("-uvm", 509, 0),
        ("-uvm-tools", 509, 1),
        ("0", 195, 0),
        ("1", 195, 1),
        ("2", 195, 2),
    ];
    let node = |(name, major, minor)| {
        let path = format!("/dev/nvidia{name}");
        Node {
            source: path.clone().into(),
            path,
            major,
            minor,
        }
    };
    Hardware::Simulated(
        Inventory {
            driver_version: SIMULATED_DRIVER.into(),
            count: 3,
            gpus,
            ..Inventory::default()
        },
        Files {
            libraries,
            smi: Some("/usr/bin/nvidia-smi".into()),
            sockets: Vec::new(),
        },
        numbers.map(node).into(),
    )
}
