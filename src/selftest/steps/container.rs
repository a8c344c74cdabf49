//! With only what a container would get, CUDA sees the granted GPU alone and computes on it.

use crate::allocate::container::Origin;
use crate::error::{Context, Error, Result};
use crate::selftest::bench::{self, Bench};
use crate::selftest::findings::Outcome;
use crate::selftest::protocol::{IMAGE, Sight};
use crate::selftest::runner::Running;
use crate::text;
use crate::workload::Env;
use crate::workload::oci::Spec;
use serde_json::{Map, Value, json};
use std::fs;

pub fn check(bench: &Bench) -> Result<Outcome> {
    let annotations: Map<String, Value> = bench
        .annotations()
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    let unedited = json!({
        "hostname": bench::LEASE_NAME,
        "annotations": annotations,
        "process": {"env": [format!("LD_LIBRARY_PATH={IMAGE}")]},
        // In a user namespace the nodes are mounts, which any user can make.
        "linux": {"namespaces": [{"type": "user"}]},
    });
    let origin = Origin {
        creator: Some(std::process::id()),
        ..Origin::default()
    };
    let started = bench.allocator.start_own_container(&unedited, origin);
    let (spec, _reservation) = started.map_err(|error| bench.audience.refusal(error))?;

    // The variable alone would hide the other GPUs, so the second run goes without it.
    let mut without_variable = spec.clone();
    without_variable.apply_env(&Env {
        unset: vec!["CUDA_VISIBLE_DEVICES".into()],
        ..Env::default()
    })?;
    for spec in [spec, without_variable] {
        match run(bench, &spec)? {
            Sight::NoNamespace(why) => {
                return Ok(Outcome::Skipped(format!(
                    "no mount namespace is allowed ({why}): run this as root"
                )));
            }
            Sight::Gpus(seen) if seen == [bench.gpu.uuid.clone()] => {}
            Sight::Gpus(seen) => {
                let seen = text::join(seen, " and ");
                return Err(Error::host(format!(
                    "{} was granted, but CUDA sees {seen}",
                    bench.gpu.uuid
                )));
            }
        }
    }
    Ok(Outcome::Passed(format!(
        "CUDA sees only GPU {}, and a kernel gives the right answer",
        bench.gpu.index
    )))
}

fn run(bench: &Bench, spec: &Spec) -> Result<Sight> {
    let doing = "write the container's spec";
    let bundle = tempfile::tempdir().context(doing)?;
    let path = bundle.path().join("config.json");
    fs::write(&path, spec.to_bytes()).context(doing)?;
    Running::start(
        bench.probe("confined")?.arg(path),
        bench.config().nvml_timeout,
    )?
    .answer()
}
