//! Applies the config key `unannotated` to a container that has no request.

use crate::engines;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::model::request::{Key, Request, Settings, Spelling};
use crate::model::rules::Unannotated;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::state::reader::Reader;
use crate::text::join;
use crate::workload::oci::{self, GpuContainer, Reached, Spec, Unasked};
use std::collections::BTreeSet;
use std::path::Path;

/// `None` for a container that must pass through untouched. `runtime` is the one behind the wrapper.
pub fn find(input: &[u8], config: &Config, runtime: &Path) -> Option<Unasked> {
    if config.unannotated == Unannotated::Allow || oci::is_sandbox(input) {
        return None;
    }
    let has_nvidias_runtime = engines::is_nvidias(&runtime.to_string_lossy());
    // A strange spec is for the runtime to judge.
    Spec::parse(input).ok()?.unasked_gpus(has_nvidias_runtime)
}

/// The container with a request for whole GPUs, or else its refusal.
pub fn admit(input: &[u8], unasked: &Unasked, config: &Config) -> Result<GpuContainer> {
    if config.unannotated != Unannotated::Whole {
        return Err(refusal(input, unasked));
    }
    GpuContainer::with_request(input, whole_gpus(&unasked.reached, config)?)
}

fn refusal(input: &[u8], unasked: &Unasked) -> Error {
    let summary = format!(
        "this container reaches GPUs through {}, and this host gives none without a request",
        unasked.route
    );
    let add = match oci::pod_path(input) {
        Some(_) => {
            "give the pod the annotation tfgpu.fraction: \"0.25\" or tfgpu.count: \"1\", and list this container in any tfgpu.containers"
        }
        None => {
            "add --annotation tfgpu.fraction=0.25 for a share, or --annotation tfgpu.count=1 for a whole GPU"
        }
    };
    Error::request(summary).with_remedy(format!(
        "{add}. If it needs no GPU, take that out, or set NVIDIA_VISIBLE_DEVICES=void"
    ))
}

/// Says where a request came from that the user never wrote.
pub fn explain(mut error: Error, unasked: &Unasked) -> Error {
    error.summary += &format!(
        " (on this host {} asks for whole GPUs, unless an annotation such as tfgpu.count=1 says otherwise)",
        unasked.route
    );
    error
}

/// A request for the GPUs that the container would have got.
fn whole_gpus(reached: &Reached, config: &Config) -> Result<Request> {
    let names = match reached {
        Reached::Named(names) => names.clone(),
        Reached::All => indices(config, |_| true)?,
        Reached::Nodes(minors) => indices(config, |minor| minors.contains(&minor))?,
    };
    if names.is_empty() {
        return Err(
            Error::request("this container reaches no GPU that the driver knows")
                .with_remedy("see nvidia-smi -L"),
        );
    }
    let mut settings = Settings::default();
    settings.add(Key::Count, &names.len().to_string())?;
    if !is_only_a_count(&names) {
        settings.add(Key::Devices, &join(&names, " "))?;
    }
    Request::from_settings(settings, Spelling::Annotations)
}

/// Docker turns `--gpus 2` into the list `0,1`, so such a list does not say which GPUs are wanted.
fn is_only_a_count(names: &[String]) -> bool {
    (0..names.len()).all(|index| names.contains(&index.to_string()))
}

/// The indices of the host's GPUs whose minor numbers pass the test.
fn indices(config: &Config, is_wanted: impl Fn(u32) -> bool) -> Result<Vec<String>> {
    let inventory = Reader::new(config)?.inventory(Scope::queue(MayChange::OwnFilesAndNodes))?;
    let wanted = inventory.gpus.iter().filter(|gpu| is_wanted(gpu.minor));
    let indices: BTreeSet<u32> = wanted.map(|gpu| gpu.index).collect();
    Ok(indices.iter().map(u32::to_string).collect())
}
