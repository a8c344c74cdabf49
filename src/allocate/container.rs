//! From a spec that asks for a GPU to a spec that has one.

use super::outcome::{self, Refused};
pub use super::particulars::Origin;
use super::particulars::{Particulars, engines_name, images_env};
use super::workload::Bundle;
use super::{Allocator, Applicant, Reservation, Started, owner};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::model::holder::Holder;
use crate::model::lease::{Lease, State};
use crate::state::reader::Reader;
use crate::workload::oci::{self, Binding, GpuContainer, Spec};
use log::debug;
use serde_json::Value;

/// Gives a container its GPUs, and has `deliver` hand the edited spec on. If that fails, the room
/// is given back. `container` is an error if the spec's request is invalid, which is logged too.
///
/// If `origin` needs no hooks, it returns the work that they would have done.
pub fn serve(
    config: &Config,
    input: &[u8],
    container: Result<GpuContainer>,
    origin: Origin,
    deliver: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<Option<Binding>> {
    let served = match &container {
        Ok(container) => try_serve(config, input, container, origin.clone(), deliver),
        Err(error) => Err(error.clone()),
    };
    served.inspect_err(|error| {
        let refused = refused(input, container.as_ref().ok(), &origin);
        outcome::log_refusal(config, &refused, error);
    })
}

/// `container` is `None` if its request could not be read.
fn refused<'a>(input: &[u8], container: Option<&'a GpuContainer>, origin: &Origin) -> Refused<'a> {
    let owner = container.and_then(|container| owner::of_container(container).ok()?);
    let name = oci::pod_path(input)
        .or_else(|| Some(engines_name(&Spec::parse(input).ok()?, origin)))
        .or_else(|| origin.container.clone());
    Refused {
        uid: owner.unwrap_or(Identity::current().uid()),
        request: container.map(|container| &container.request),
        ..Refused::new(&name.unwrap_or_default())
    }
}

fn try_serve(
    config: &Config,
    input: &[u8],
    container: &GpuContainer,
    origin: Origin,
    deliver: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<Option<Binding>> {
    let allocator = Allocator::new(Reader::new(config)?)?;
    let needs_no_hooks = origin.needs_no_hooks;
    let hand_on = |mut spec: Spec| {
        let binding = if needs_no_hooks {
            spec.take_own_hooks()
        } else {
            None
        };
        deliver(&spec.to_bytes()).map(|()| binding)
    };
    if allocator.has_just_served(container) {
        debug!("the spec was served on its way here");
        return hand_on(Spec::parse(input)?);
    }
    let (spec, reservation) = allocator.start_container(input, container, origin)?;
    let binding = hand_on(spec)?;
    outcome::log_grant(config, &reservation);
    reservation.keep();
    Ok(binding)
}

impl Allocator<'_> {
    /// Serves a spec that tfgpu has written itself, and that no engine will start.
    pub fn start_own_container(&self, spec: &Value, origin: Origin) -> Result<(Spec, Reservation)> {
        let input = spec.to_string().into_bytes();
        let container = GpuContainer::of(&input)?;
        let container =
            container.ok_or_else(|| Error::host("tfgpu's own spec asks for nothing"))?;
        let origin = Origin {
            is_own: true,
            ..origin
        };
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
        spec.remove_cdis_driver()?;
        let root = origin.bundle.join(spec.root());
        owner::check_was_typed(container, || images_env(&spec, &origin))?;
        let particulars = Particulars::read(container, &spec, origin, self.config());
        let handed_over = self.handed_over(container);
        let bundle = Bundle {
            spec: &spec,
            root: &root,
        };
        let applicant =
            Applicant::container(self.config(), container, bundle, particulars, handed_over)?;
        let Started { reservation, edits } = self.start(applicant)?;
        spec.apply(&edits)?;
        Ok((spec, reservation))
    }

    /// Under Podman, a spec can pass through both the hook and the wrapper.
    fn has_just_served(&self, container: &GpuContainer) -> bool {
        let lease = container
            .hooked_lease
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
        if !may_take || entry.lease.holder() != Holder::EngineClient || !is_same_request {
            return None;
        }
        Some(entry.lease)
    }
}
