//! What a pod needs at its peak, and where on a node that fits.

use super::{pods, resource};
use crate::error::{Error, Result};
use crate::model::gpu::GpuUuid;
use crate::model::request::{Assignment, DEFAULT_CONTAINER, Fallback, Key, Request, Settings};
use crate::model::units::Bytes;
use crate::placement::{
    Admission, Claimant, Decision, Denial, Names, Occupancy, Reach, Refusal, decide,
};
use crate::text::{excerpt, join};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::ResourceExt;
use std::borrow::Cow;
use std::collections::BTreeMap;

/// The GPUs of each slot. A slot with none has fallen back to the CPU.
pub type Choice = Vec<Vec<GpuUuid>>;

/// One share that the pod may hold, with the names of the containers that take turns in it.
type Slot = Vec<String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub request: Request,
    pub slots: Vec<Slot>,
    /// With no RuntimeClass, the pod gets its GPUs only where tfgpu is the default runtime.
    pub has_runtime_class: bool,
    is_by_resource: bool,
}

/// Why a slot does not fit, and the node as that slot found it.
pub struct Misfit<'a> {
    pub denial: Denial,
    pub occupancy: Cow<'a, Occupancy>,
}

impl Demand {
    /// `None` for a pod that asks for no GPU.
    pub fn of(pod: &Pod) -> Result<Option<Self>> {
        let Some(spec) = &pod.spec else {
            return Ok(None);
        };
        let by_resource = resource::Asked::by(spec)?;
        let request = match &by_resource {
            Some(asked) => Some(asked.request(Settings::from_annotations(pod.annotations())?)?),
            None => Request::from_annotations(pod.annotations())?,
        };
        let Some(request) = request else {
            return Ok(None);
        };
        request.check_suits_pod()?;
        let default = pod.annotations().get(DEFAULT_CONTAINER).map(String::as_str);
        check_container_names(spec, &request, default)?;
        Ok(Some(Self {
            slots: slots(spec, &request, default),
            request,
            has_runtime_class: pods::runtime_class(pod).is_some(),
            is_by_resource: by_resource.is_some(),
        }))
    }

    /// Decides on one slot after another, as the node will when the containers start.
    pub fn place<'a>(
        &self,
        occupancy: &'a Occupancy,
    ) -> std::result::Result<Choice, Box<Misfit<'a>>> {
        let admission = Admission {
            reach: Reach::Cluster,
            ..Admission::new(&self.request)
        };
        let mut occupancy = Cow::Borrowed(occupancy);
        let mut choice = Choice::new();
        for _ in &self.slots {
            if let Some(earlier) = choice.last() {
                self.claim(earlier, occupancy.to_mut());
            }
            match decide(&occupancy, &admission) {
                Decision::Grant(placement) => {
                    let gpus = placement.gpus.into_iter();
                    choice.push(gpus.map(|granted| granted.gpu.uuid).collect());
                }
                // Another node may serve the pod, so only the extender can choose the CPU fallback.
                Decision::UseCpu(denial) | Decision::Wait(denial) | Decision::Refuse(denial) => {
                    return Err(Box::new(Misfit { denial, occupancy }));
                }
            }
        }
        Ok(choice)
    }

    pub fn fits(&self, occupancy: &Occupancy) -> bool {
        self.place(occupancy).is_ok()
    }

    /// The request without all that does not bear on which pieces of room it can use.
    pub fn size(&self) -> Request {
        // Shares may all be on one GPU.
        let slots = if self.request.is_whole() {
            self.slots.len()
        } else {
            1
        };
        Request {
            share: self.request.share,
            count: self.request.count * slots,
            model: self.request.model.clone(),
            ..Request::default()
        }
    }

    /// How many GPUs of this capacity the pod's shares add up to.
    pub fn worth_on(&self, capacity: Bytes) -> f64 {
        let shares = self.request.count * self.slots.len();
        self.request.share.on(capacity).over(capacity) * shares as f64
    }

    /// Why the pod does not fit, in one line, because the scheduler joins those of all nodes.
    pub fn refusal(&self, occupancy: &Occupancy) -> Error {
        let Err(misfit) = self.place(occupancy) else {
            return Error::no_room("room has just appeared");
        };
        let refusal = Refusal {
            request: &self.request,
            occupancy: &misfit.occupancy,
            // Only the first line is used, and it names no user or process.
            names: &Names::default(),
        };
        let mut line = refusal.error(&misfit.denial).first_line();
        let slots = self.slots.len();
        if slots > 1 {
            line += &format!(" ({slots} containers each take a share: see tfgpu.containers)");
        }
        Error::no_room(line)
    }

    pub fn may_use_cpu(&self) -> bool {
        self.request.fallback == Fallback::Cpu
    }

    pub fn on_cpu(&self) -> Choice {
        vec![Vec::new(); self.slots.len()]
    }

    /// Promises one slot's share on each of `gpus`.
    pub fn claim(&self, gpus: &[GpuUuid], occupancy: &mut Occupancy) {
        for card in &mut occupancy.cards {
            if card
                .gpu
                .uuids_of_its_memory()
                .any(|uuid| gpus.contains(uuid))
            {
                card.claim(&self.request, Claimant::Unnamed);
            }
        }
    }

    /// What the binding writes on the pod, so that the node gives it the GPUs of `choice`.
    pub fn annotations(&self, choice: &Choice) -> BTreeMap<String, String> {
        let assignment = self.assignment(choice).to_string();
        let mut annotations = BTreeMap::from([(Key::Assigned.to_string(), assignment)]);
        if self.is_by_resource {
            let settings = self.request.typed.iter();
            let implied = settings.filter(|(key, _)| resource::KEYS.contains(key));
            annotations.extend(implied.map(|(key, value)| (key.to_string(), value.to_owned())));
        }
        annotations
    }

    fn assignment(&self, choice: &Choice) -> Assignment {
        let mut assignment = Assignment::default();
        for (containers, gpus) in self.slots.iter().zip(choice) {
            for container in containers {
                assignment.add(container, gpus.clone());
            }
        }
        assignment
    }

    /// The choice that the pod's `tfgpu.assigned` records.
    pub fn assigned(&self) -> Choice {
        let slots = self.slots.iter();
        slots
            .map(|slot| self.assigned_to(slot).unwrap_or_default().to_vec())
            .collect()
    }

    fn assigned_to(&self, slot: &Slot) -> Option<&[GpuUuid]> {
        self.request.assigned.as_ref()?.gpus_of(slot.first()?)
    }
}

fn init_containers(spec: &PodSpec) -> &[Container] {
    spec.init_containers.as_deref().unwrap_or_default()
}

/// A misspelt name would otherwise give the GPU to nobody.
fn check_container_names(spec: &PodSpec, request: &Request, default: Option<&str>) -> Result<()> {
    let containers = spec.containers.iter().chain(init_containers(spec));
    let existing: Vec<&str> = containers
        .map(|container| container.name.as_str())
        .collect();
    let mut named: Vec<&str> = request.containers.iter().map(String::as_str).collect();
    if named.is_empty() {
        named.extend(default);
    }
    let Some(unknown) = named.into_iter().find(|name| !existing.contains(name)) else {
        return Ok(());
    };
    Err(Error::request(format!(
        "the pod has no container {} to give the GPU to",
        excerpt(unknown)
    ))
    .with_remedy(format!(
        "set tfgpu.containers to one of {}",
        join(existing, ", ")
    )))
}

/// Init containers run one at a time, and before any main container, so they borrow the first main
/// container's share. A sidecar runs beside the main containers, and needs its own.
fn slots(spec: &PodSpec, request: &Request, default: Option<&str>) -> Vec<Slot> {
    let mut first = Slot::new();
    let mut others = Vec::new();
    let is_covered = |container: &&Container| request.covers(&container.name, default);
    for main in spec.containers.iter().filter(is_covered) {
        if first.is_empty() {
            first.push(main.name.clone());
        } else {
            others.push(vec![main.name.clone()]);
        }
    }
    for init in init_containers(spec).iter().filter(is_covered) {
        if pods::is_sidecar(init) {
            others.push(vec![init.name.clone()]);
        } else {
            first.push(init.name.clone());
        }
    }
    if !first.is_empty() {
        others.insert(0, first);
    }
    others
}
