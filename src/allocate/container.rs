//! From a spec that asks for a GPU to a spec that has one.

use super::{Allocator, Applicant, Reservation, Started};
use crate::engines::names;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::ledger::reader::Reader;
use crate::model::lease::{Lease, State};
use crate::workload::oci::{GpuContainer, Spec};
use log::debug;
use serde_json::Value;

/// What the hook or the wrapper knows, and the spec does not say.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// A process that outlives the container's creation. If it ends first, the creation has failed.
    pub creator: Option<u32>,
    pub runtime_root: Option<String>,
}

/// Gives a container its GPUs, and has `deliver` hand the edited spec on. If that fails, the room
/// is given back. `container` is an error if the spec's request is invalid, which is logged too.
pub fn serve(
    config: &Config,
    input: &[u8],
    container: Result<GpuContainer>,
    origin: Origin,
    deliver: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    let outcome =
        container.and_then(|container| try_serve(config, input, &container, origin, deliver));
    outcome.inspect_err(|error| super::log_outcome(config, Err(error)))
}

fn try_serve(
    config: &Config,
    input: &[u8],
    container: &GpuContainer,
    origin: Origin,
    deliver: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    let allocator = Allocator::new(Reader::new(config)?)?;
    if allocator.has_just_served(container) {
        debug!("the spec was served on its way here, and passes unchanged");
        return deliver(input);
    }
    let (spec, reservation) = allocator.start_container(input, container, origin)?;
    deliver(&spec.to_bytes())?;
    super::log_outcome(config, Ok(&reservation));
    reservation.keep();
    Ok(())
}

impl Allocator<'_> {
    /// Serves a spec that tfgpu has written itself, and that no engine will start.
    pub fn start_own_container(&self, spec: &Value, origin: Origin) -> Result<(Spec, Reservation)> {
        let input = spec.to_string().into_bytes();
        let container = GpuContainer::of(&input)?;
        let container =
            container.ok_or_else(|| Error::host("tfgpu's own spec asks for nothing"))?;
        self.start_container(&input, &container, origin)
    }

    fn start_container(
        &self,
        input: &[u8],
        container: &GpuContainer,
        origin: Origin,
    ) -> Result<(Spec, Reservation)> {
        let mut spec = Spec::parse(input)?;
        spec.undo_edits();
        let name = name_of(container, &spec);
        let handed_over = self.handed_over(container);
        let applicant =
            Applicant::container(self.config(), container, &spec, &name, origin, handed_over)?;
        let Started { reservation, edits } = self.start(&applicant)?;
        spec.apply(&edits)?;
        Ok((spec, reservation))
    }

    /// Under Podman, a spec can pass through both the hook and the wrapper.
    fn has_just_served(&self, container: &GpuContainer) -> bool {
        let lease = container
            .lease
            .as_ref()
            .and_then(|id| self.reader.ledger.own(id));
        lease.is_some_and(|lease| lease.state == State::Pending)
    }

    /// The room that `tfgpu run` took for this very request. When the container restarts, it is gone.
    fn handed_over(&self, container: &GpuContainer) -> Option<Lease> {
        // A pod's author is not a user of the node, and must not take over anyone's room there.
        if container.pod_uid.is_some() {
            return None;
        }
        let entry = self
            .reader
            .ledger
            .living(container.request.handover.as_ref()?)?;
        // Whoever can have root start a container, as under Docker, could do anything else too.
        let may_take = entry.own || Identity::current().is_root();
        let is_same_request = entry.lease.request == container.request.lease_record();
        if !may_take || !entry.lease.awaits_handover() || !is_same_request {
            return None;
        }
        Some(entry.lease)
    }
}

/// A Podman container gets its real name later, when its lease is bound.
fn name_of(container: &GpuContainer, spec: &Spec) -> String {
    if let Some(path) = &container.pod_path {
        return path.clone();
    }
    let given = spec.source_of("/etc/hostname").and_then(names::docker);
    given.unwrap_or_else(|| spec.hostname().to_owned())
}
