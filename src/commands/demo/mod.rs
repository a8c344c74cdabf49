//! `tfgpu demo` sends a few requests through a real start, on a throwaway ledger.

mod simulated;

use super::output::{self, Exit};
use super::status::table;
use crate::allocate::container::Origin;
use crate::allocate::{Allocator, Reservation};
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::gpus::{GpuSource, Scope};
use crate::host::logging::OrLog;
use crate::ledger::reader::Reader;
use crate::ledger::status::Status;
use crate::model::gpu::Gpu;
use crate::model::rules::Enforce;
use crate::placement::GrantedGpu;
use crate::text::{counted, join, plain};
use crate::workload::config_proto::ConfigProto;
use crate::workload::oci::Spec;
use crate::workload::{CONFIG_PROTO, MOUNT_POINT};
use prost::Message;
use serde_json::{Value, json};
use std::fs;
use std::path::Path;

/// The demo shows these, and counts the other variables.
const MAIN_VARIABLES: [&str; 2] = ["CUDA_VISIBLE_DEVICES=", "TFGPU_MEMORY_MIB="];

pub fn run(hosts_config: Config) -> Result<Exit> {
    let scratch = tempfile::tempdir().context("make a temporary folder for the demo's ledger")?;
    let config = Config {
        state_dir: scratch.path().join("ledger"),
        data_dir: scratch.path().join("data"),
        driver_root: hosts_config.driver_root,
        enforce: Enforce::Off,
        ..Config::default()
    };
    let (reader, which) = match real_host(&config).or_log("use this host's GPUs") {
        Some(reader) => (reader, "This host's GPUs"),
        None => (
            Reader::with_gpus(&config, GpuSource::Simulated(simulated::host().into())),
            "A SIMULATED host, as NVML gives no GPU here",
        ),
    };
    let allocator = Allocator::new(reader)?;

    let mut text = format!("{which}. No container is started.\n");
    text += &start_containers(&allocator)?;
    text += "\n$ tfgpu status\n";
    text += &table::render(&Status::of(&allocator.reader.read(Scope::status())?));
    output::print_painted(&text)?;
    Ok(Exit::Success)
}

/// Fails unless a container could start on this host.
fn real_host(config: &Config) -> Result<Reader<'_>> {
    let reader = Reader::new(config)?;
    let inventory = reader.inventory(Scope::status())?;
    reader
        .gpus
        .shared_parts(config, &inventory.driver_version)?;
    if !inventory.gpus.iter().any(Gpu::is_healthy) {
        return Err(Error::host("no GPU is healthy"));
    }
    Ok(reader)
}

fn start_containers(allocator: &Allocator) -> Result<String> {
    let every_gpu = allocator
        .reader
        .inventory(Scope::status())?
        .count
        .to_string();
    let containers = [
        ("train", "tfgpu.fraction", "0.25"),
        ("notebook", "tfgpu.memory", "2GiB"),
        ("sweep", "tfgpu.fraction", "1/2"),
        ("big", "tfgpu.count", &every_gpu),
    ];
    let mut text = String::new();
    for (number, (name, key, value)) in containers.into_iter().enumerate() {
        text += &format!("\n$ podman run --name {name} --annotation {key}={value} IMAGE\n");
        let spec = json!({
            "hostname": name,
            "process": {"env": []},
            "annotations": {key: value},
            "linux": {"resources": {"devices": [{"allow": false, "access": "rwm"}]}},
        });
        match allocator.start_own_container(&spec, Origin::default()) {
            Ok((edited, reservation)) => {
                text += &shares(&reservation);
                if number == 0 {
                    text += &edits(
                        &edited,
                        &allocator.reader.ledger.folder(&reservation.lease.id),
                    )?;
                }
                reservation.keep();
            }
            Err(error) => text += &(error.for_user() + "\n"),
        }
    }
    Ok(text)
}

fn shares(reservation: &Reservation) -> String {
    let shares = reservation
        .gpus
        .iter()
        .map(|GrantedGpu { gpu, share, .. }| {
            format!("{share} of GPU {} ({})", gpu.label(), plain(&gpu.name))
        });
    format!("  gets     {}\n", join(shares, ", "))
}

/// What is in the edited spec, and in the `config.pb` in the lease's `folder`.
fn edits(spec: &Spec, folder: &Path) -> Result<String> {
    let devices = spec
        .items("/linux/devices")
        .iter()
        .map(|device| &device["path"]);
    let mounts = spec
        .items("/mounts")
        .iter()
        .map(|mount| &mount["destination"]);
    // Without root, the nodes are mounts too.
    let (nodes, files): (Vec<&str>, Vec<&str>) = devices
        .chain(mounts)
        .filter_map(Value::as_str)
        .partition(|path| path.starts_with("/dev/"));
    let (shown, others): (Vec<&str>, Vec<&str>) = spec
        .items("/process/env")
        .iter()
        .filter_map(Value::as_str)
        .partition(|entry| MAIN_VARIABLES.iter().any(|start| entry.starts_with(start)));
    let other_mounts = files.iter().filter(|path| **path != MOUNT_POINT).count();

    let lines = [
        format!("  devices  {}\n", nodes.join(" ")),
        format!("  env      {} and {} more\n", shown.join(" "), others.len()),
        format!(
            "  mounts   {MOUNT_POINT}, and {} for the driver and for login shells\n",
            counted(other_mounts, "other")
        ),
        format!(
            "  {CONFIG_PROTO}  {}\n",
            config_proto(&folder.join(CONFIG_PROTO))?
        ),
    ];
    Ok(lines.concat())
}

fn config_proto(path: &Path) -> Result<String> {
    let doing = format_args!("read {}", path.display());
    let proto = ConfigProto::decode(&fs::read(path).context(doing)?[..]).context(doing)?;
    Ok(proto
        .text()
        .replace(" gpu_options", "\n    gpu_options")
        .replace(" allow_growth", "\n      allow_growth"))
}
