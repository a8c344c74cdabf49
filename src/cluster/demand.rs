//! What a pod needs at its peak, and where on a node that fits.

use crate::error::{Error, Result};
use crate::model::gpu::{GpuUuid, Link};
use crate::model::request::Request;
use crate::placement;
use crate::placement::{Card, Claim, Rules};
use crate::text::{excerpt, join};
use crate::workload::oci::DEFAULT_CONTAINER;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use std::borrow::Cow;

/// The GPUs of each slot, by UUID. None at all is the fallback to the CPU.
pub type Choice = Vec<Vec<GpuUuid>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub request: Request,
    /// One for each share that the pod may hold at once, with the containers that take turns in it.
    pub slots: Vec<Vec<String>>,
}

impl Demand {
    /// `None` for a pod that asks for no GPU.
    pub fn of(pod: &Pod) -> Result<Option<Self>> {
        let (Some(request), Some(spec)) =
            (Request::from_annotations(pod.annotations())?, &pod.spec)
        else {
            return Ok(None);
        };
        let default = pod.annotations().get(DEFAULT_CONTAINER).map(String::as_str);
        let inits = spec.init_containers.as_deref().unwrap_or_default();
        let names = || {
            spec.containers
                .iter()
                .chain(inits)
                .map(|container| container.name.as_str())
        };
        let named = if request.containers.is_empty() {
            Vec::from_iter(default)
        } else {
            request.containers.iter().map(String::as_str).collect()
        };
        if let Some(stranger) = named
            .into_iter()
            .find(|name| !names().any(|own| own == *name))
        {
            return Err(Error::request(format!(
                "the pod has no container {} to give the GPU to: set tfgpu.containers to one of {}",
                excerpt(stranger),
                join(names(), ", ")
            )));
        }
        let covered = |container: &&Container| request.covers(&container.name, default);
        let (sidecars, inits): (Vec<_>, Vec<_>) = inits
            .iter()
            .filter(covered)
            .partition(|init| init.restart_policy.as_deref() == Some("Always"));
        // Init containers run one at a time, and before any main one, so they borrow the first one's share.
        let mut mains = spec.containers.iter().filter(covered);
        let shared: Vec<&Container> = mains.next().into_iter().chain(inits).collect();
        let slots = [shared]
            .into_iter()
            .chain(mains.chain(sidecars).map(|container| vec![container]))
            .filter(|slot| !slot.is_empty());
        let slots = slots
            .map(|slot| {
                slot.iter()
                    .map(|container| container.name.clone())
                    .collect()
            })
            .collect();
        Ok(Some(Self { request, slots }))
    }

    /// Places slot after slot. The error holds the cards as the slot that did not fit found them.
    pub fn place<'a>(
        &self,
        cards: &'a [Card],
        links: &[Link],
        rules: &Rules,
    ) -> std::result::Result<Choice, Cow<'a, [Card]>> {
        let (mut cards, mut choice) = (Cow::Borrowed(cards), Choice::new());
        for _ in &self.slots {
            if let Some(earlier) = choice.last() {
                self.claim(earlier, cards.to_mut());
            }
            let Some(grants) = placement::place(&self.request, &cards, links, rules) else {
                return Err(cards);
            };
            choice.push(
                grants
                    .iter()
                    .map(|grant| cards[grant.card].gpu.uuid.clone())
                    .collect(),
            );
        }
        Ok(choice)
    }

    /// Books one slot's share on `gpus`.
    pub fn claim(&self, gpus: &[GpuUuid], cards: &mut [Card]) {
        for card in cards
            .iter_mut()
            .filter(|card| gpus.contains(&card.gpu.uuid))
        {
            card.claims.push(Claim::unused(
                usize::MAX,
                self.request.share.on(card.gpu.capacity),
                self.request.is_whole(),
            ));
        }
    }

    /// The value of `tfgpu.assigned` that records `choice`.
    pub fn assignment(&self, choice: &Choice) -> String {
        let each = self.slots.iter().zip(choice).flat_map(|(names, gpus)| {
            names
                .iter()
                .map(move |name| format!("{name}={}", join(gpus, ",")))
        });
        join(each, " ")
    }

    /// The choice that the pod's `tfgpu.assigned` records.
    pub fn assigned(&self) -> Choice {
        let gpus = |names: &Vec<String>| self.request.assigned(names.first()?);
        self.slots
            .iter()
            .map(|names| {
                gpus(names)
                    .unwrap_or_default()
                    .into_iter()
                    .map(|uuid| GpuUuid(uuid.into()))
                    .collect()
            })
            .collect()
    }
}
