//! `tfgpu metrics`: the status in Prometheus's text format.

use crate::commands::output::{self, Exit};
use crate::error::Result;
use crate::host::config::Config;
use crate::ledger::monitor_dir::MonitorDir;
use crate::model::units::Bytes;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::state::status::{GpuState, GpuStatus, LeaseStatus, ShareStatus, Status};
use crate::text::{join, plain};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Write to this file atomically, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let mut status = Status::read(config, Scope::watch(MayChange::OwnFiles))?;
    // An alert on the monitor must fire whenever history is being lost.
    status.monitor &= MonitorDir::of(&config.state_dir)
        .recording_fault()
        .is_none();
    let text = render(&status);
    match &args.output {
        Some(path) => output::save(path, &text)?,
        None => output::print(text)?,
    }
    Ok(Exit::Success)
}

fn render(status: &Status) -> String {
    let mut page = Page {
        status,
        text: String::new(),
    };
    page.add_host_gauges();
    page.add_gpu_gauges();
    page.add_lease_gauges();
    page.add_outsiders();
    page.text
}

struct Page<'a> {
    status: &'a Status,
    text: String,
}

impl Page<'_> {
    fn add_host_gauges(&mut self) {
        let status = self.status;
        let longest_wait = status
            .waiters
            .iter()
            .map(|waiter| waiter.age_seconds)
            .max()
            .unwrap_or(0);
        self.host(
            "up",
            "Whether the driver answers.",
            status.error.is_none().into(),
        );
        self.host(
            "monitor_up",
            "Whether the monitor is running and recording history.",
            status.monitor.into(),
        );
        self.host(
            "largest_share_bytes",
            "The largest share that a new request could have.",
            status.largest_share_bytes.0,
        );
        self.host(
            "whole_gpus",
            "GPUs that a new request could have whole.",
            status.whole_gpus as u64,
        );
        self.host("leases", "Leases held.", status.leases.len() as u64);
        let waiting: usize = status.waiters.iter().map(|waiter| waiter.jobs).sum();
        self.host("waiters", "Jobs in the queue.", waiting as u64);
        self.host(
            "longest_wait_seconds",
            "How long the oldest job in the queue has waited.",
            longest_wait,
        );
        self.host(
            "vanished_gpus",
            "GPUs that a lease holds and the driver no longer lists.",
            status.vanished.len() as u64,
        );
    }

    fn add_gpu_gauges(&mut self) {
        self.gpu_flag("gpu_healthy", "Whether the GPU has no fault.", |gpu| {
            gpu.state != GpuState::Unusable
        });
        self.gpu_flag("gpu_cordoned", "Whether the GPU is cordoned.", |gpu| {
            gpu.state == GpuState::Cordoned
        });
        self.gpu_memory(
            "gpu_capacity_bytes",
            "The GPU's memory, without what the driver reserves.",
            |gpu| gpu.capacity_bytes,
        );
        // The ledger has this figure, so it shows a cordoned GPU drain too.
        self.header("gpu_promised_bytes", "The sum of the shares.");
        for gpu in self
            .status
            .gpus
            .iter()
            .filter(|gpu| gpu.state != GpuState::Unusable)
        {
            self.sample("gpu_promised_bytes", &gpu_labels(gpu), gpu.promised_bytes.0);
        }
        self.gpu_memory("gpu_used_bytes", "Memory in use.", |gpu| gpu.used_bytes);
        self.gpu_memory(
            "gpu_outside_bytes",
            "Memory in use outside any lease.",
            |gpu| gpu.outside_bytes,
        );
        self.gpu_memory(
            "gpu_room_bytes",
            "Memory that is neither promised nor used.",
            |gpu| gpu.room_bytes,
        );
        self.header(
            "gpu_utilization_ratio",
            "The part of the time in which the GPU computes.",
        );
        for gpu in &self.status.gpus {
            if let Some(percent) = gpu.utilization_percent {
                self.sample("gpu_utilization_ratio", &gpu_labels(gpu), ratio(percent));
            }
        }
    }

    fn add_lease_gauges(&mut self) {
        self.lease_memory("lease_share_bytes", "A lease's share of one GPU.", |part| {
            Some(part.share_bytes)
        });
        self.lease_memory("lease_used_bytes", "A lease's use of one GPU.", |part| {
            part.used_bytes
        });
        self.whole_lease(
            "lease_utilization_ratio",
            "The part of the time in which a lease computes, as the mean of its GPUs.",
            |lease| lease.utilization_percent.map(ratio),
        );
        self.whole_lease(
            "lease_peak_bytes",
            "The most that a lease has used of any one GPU.",
            |lease| lease.peak_bytes.map(|peak| peak.0),
        );
        self.whole_lease(
            "lease_idle_seconds",
            "How long a lease has computed nothing.",
            |lease| lease.idle_seconds,
        );
        self.whole_lease(
            "lease_time_left_seconds",
            "What is left of a lease's time limit.",
            |lease| lease.seconds_left,
        );
    }

    fn add_outsiders(&mut self) {
        const NAME: &str = "outside_used_bytes";
        self.header(
            NAME,
            "What a program or a container with no lease uses of one GPU.",
        );
        for outsider in &self.status.outside {
            let pairs = [
                ("user", &*outsider.user),
                ("name", &outsider.name),
                ("pid", &outsider.pid.to_string()),
                ("uuid", &outsider.uuid.0),
            ];
            self.sample(NAME, &labels(&pairs), outsider.used_bytes.0);
        }
    }

    fn host(&mut self, name: &str, help: &str, value: u64) {
        self.header(name, help);
        self.sample(name, "", value);
    }

    fn gpu_flag(&mut self, name: &str, help: &str, value: fn(&GpuStatus) -> bool) {
        self.header(name, help);
        for gpu in &self.status.gpus {
            self.sample(name, &gpu_labels(gpu), u8::from(value(gpu)));
        }
    }

    /// A GPU that is unusable or was not opened has no sample, because its figures may never have been read.
    fn gpu_memory(&mut self, name: &str, help: &str, value: fn(&GpuStatus) -> Bytes) {
        self.header(name, help);
        for gpu in self
            .status
            .gpus
            .iter()
            .filter(|gpu| gpu.state != GpuState::Unusable && !gpu.is_unopened)
        {
            self.sample(name, &gpu_labels(gpu), value(gpu).0);
        }
    }

    fn lease_memory(&mut self, name: &str, help: &str, value: fn(&ShareStatus) -> Option<Bytes>) {
        self.header(name, help);
        for lease in &self.status.leases {
            // A forged record could name a GPU twice, and one repeated series spoils the whole file.
            let distinct: BTreeMap<String, &ShareStatus> = lease
                .gpus
                .iter()
                .map(|part| (lease_labels(lease, part), part))
                .collect();
            for (labels, part) in distinct {
                if let Some(bytes) = value(part) {
                    self.sample(name, &labels, bytes.0);
                }
            }
        }
    }

    /// A figure that is unknown has no sample.
    fn whole_lease<T: Display>(
        &mut self,
        name: &str,
        help: &str,
        value: fn(&LeaseStatus) -> Option<T>,
    ) {
        self.header(name, help);
        for lease in &self.status.leases {
            if let Some(value) = value(lease) {
                self.sample(name, &labels(&naming(lease)), value);
            }
        }
    }

    fn header(&mut self, name: &str, help: &str) {
        self.text += &format!("# HELP tfgpu_{name} {help}\n# TYPE tfgpu_{name} gauge\n");
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        self.text += &format!("tfgpu_{name}{labels} {value}\n");
    }
}

fn gpu_labels(gpu: &GpuStatus) -> String {
    labels(&[
        ("gpu", &gpu.label().to_string()),
        ("uuid", &gpu.uuid.0),
        ("model", &gpu.name),
    ])
}

fn lease_labels(lease: &LeaseStatus, part: &ShareStatus) -> String {
    let mut pairs = naming(lease);
    pairs.extend([("limit", lease.limit.name()), ("uuid", &part.uuid.0)]);
    labels(&pairs)
}

fn naming(lease: &LeaseStatus) -> Vec<(&str, &str)> {
    vec![
        ("lease", lease.id.as_str()),
        ("user", &lease.user),
        ("name", &lease.name),
    ]
}

fn ratio(percent: u32) -> f64 {
    f64::from(percent) / 100.0
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let pairs = pairs
        .iter()
        .map(|(key, value)| format!("{key}=\"{}\"", escaped(value)));
    format!("{{{}}}", join(pairs, ","))
}

fn escaped(value: &str) -> String {
    plain(value).replace('\\', r"\\").replace('"', "\\\"")
}
