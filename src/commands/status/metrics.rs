//! The status in Prometheus's text format.

use crate::ledger::status::{GpuState, GpuStatus, HoldingStatus, Status};
use crate::text::{join, plain};

type Labels = Vec<(&'static str, String)>;

fn gauge(
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (Labels, Option<u64>)>,
) -> String {
    let label = |(key, value): &(&str, String)| {
        format!(
            "{key}=\"{}\"",
            plain(value).replace('\\', r"\\").replace('"', "\\\"")
        )
    };
    let sample = |(labels, value): (Labels, Option<u64>)| {
        let labels = if labels.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", join(labels.iter().map(label), ","))
        };
        Some(format!("tfgpu_{name}{labels} {}\n", value?))
    };
    let samples: String = samples.into_iter().filter_map(sample).collect();
    format!("# HELP tfgpu_{name} {help}\n# TYPE tfgpu_{name} gauge\n{samples}")
}

pub fn render(status: &Status) -> String {
    let host = |name, help, value: u64| gauge(name, help, [(Labels::new(), Some(value))]);
    let cards = |name, help, value: &dyn Fn(&GpuStatus) -> Option<u64>| {
        let labels = |gpu: &GpuStatus| {
            vec![
                ("gpu", gpu.index.to_string()),
                ("uuid", gpu.uuid.0.clone()),
                ("model", gpu.name.clone()),
            ]
        };
        gauge(
            name,
            help,
            status.gpus.iter().map(|gpu| (labels(gpu), value(gpu))),
        )
    };
    let memory = |name, help, value: fn(&GpuStatus) -> crate::model::units::Bytes| {
        cards(name, help, &|gpu| {
            (gpu.state != GpuState::Unusable).then(|| value(gpu).0)
        })
    };
    let leases = |name, help, value: fn(&HoldingStatus) -> Option<u64>| {
        let samples = status.leases.iter().flat_map(|lease| {
            // A forged record could name a card twice, and one repeated series spoils the whole file.
            let distinct: std::collections::BTreeMap<_, _> = lease
                .gpus
                .iter()
                .map(|held| (plain(&held.uuid.0), held))
                .collect();
            distinct.into_iter().map(move |(uuid, held)| {
                let (id, limit) = (lease.id.to_string(), lease.limit.name().into());
                let labels = vec![
                    ("lease", id),
                    ("user", lease.user.clone()),
                    ("name", lease.name.clone()),
                    ("limit", limit),
                    ("uuid", uuid),
                ];
                (labels, value(held))
            })
        });
        gauge(name, help, samples)
    };
    [
        host(
            "up",
            "Whether the driver answers.",
            status.error.is_none().into(),
        ),
        host(
            "largest_share_bytes",
            "The largest share that a new request could have.",
            status.largest_share_bytes.0,
        ),
        host(
            "whole_gpus",
            "GPUs that a new request could have whole.",
            status.whole_gpus as u64,
        ),
        host("leases", "Leases held.", status.leases.len() as u64),
        host("waiters", "Jobs in the queue.", status.waiters.len() as u64),
        host(
            "longest_wait_seconds",
            "How long the first in the queue has waited.",
            status.waiters.first().map_or(0, |first| first.age_seconds),
        ),
        host(
            "vanished_gpus",
            "GPUs that a lease holds and the driver no longer lists.",
            status.vanished.len() as u64,
        ),
        cards("gpu_healthy", "Whether the card has no fault.", &|gpu| {
            Some((gpu.state != GpuState::Unusable).into())
        }),
        cards("gpu_cordoned", "Whether the card is cordoned.", &|gpu| {
            Some((gpu.state == GpuState::Cordoned).into())
        }),
        memory(
            "gpu_capacity_bytes",
            "Memory, less what the driver reserves.",
            |gpu| gpu.capacity_bytes,
        ),
        memory("gpu_promised_bytes", "The sum of the shares.", |gpu| {
            gpu.promised_bytes
        }),
        memory("gpu_used_bytes", "Memory in use.", |gpu| gpu.used_bytes),
        memory(
            "gpu_outside_bytes",
            "Memory in use outside any lease.",
            |gpu| gpu.outside_bytes,
        ),
        memory(
            "gpu_room_bytes",
            "Memory that is neither promised nor used.",
            |gpu| gpu.room_bytes,
        ),
        leases(
            "lease_share_bytes",
            "A lease's share of one card.",
            |held| Some(held.share_bytes.0),
        ),
        leases("lease_used_bytes", "A lease's use of one card.", |held| {
            Some(held.used_bytes?.0)
        }),
    ]
    .concat()
}
