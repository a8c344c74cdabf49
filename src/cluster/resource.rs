//! The extended resource, a second way for a pod to ask, which ResourceQuota and Kueue can count.
//!
//! The resource never reaches the node's runtime, so it is turned into the settings that mean the same,
//! and the binding writes those as annotations. A pod's own annotations may not ask for more.

use crate::error::{Error, Result};
use crate::model::gpu::MAX_GPUS;
use crate::model::request::{Key, Request, Settings, Spelling};
use crate::text::{excerpt, join};
use k8s_openapi::api::core::v1::{Container, PodSpec};
use std::collections::BTreeSet;

/// In hundredths of a GPU: 25 is a quarter, and 200 is two whole GPUs.
const NAME: &str = "tfgpu/percent";
const WHOLE: usize = 100;
/// The settings that the resource stands for.
pub const KEYS: [Key; 3] = [Key::Fraction, Key::Count, Key::Containers];

/// What a pod's containers ask for by the resource.
pub struct Asked<'a> {
    containers: Vec<&'a str>,
    /// What each of those containers asks for.
    percent: usize,
}

impl<'a> Asked<'a> {
    /// `None` if no container asks.
    pub fn by(spec: &'a PodSpec) -> Result<Option<Self>> {
        let mut containers = Vec::new();
        let mut amounts = BTreeSet::new();
        let init_containers = spec.init_containers.iter().flatten();
        for container in spec.containers.iter().chain(init_containers) {
            if let Some(amount) = amount_of(container) {
                containers.push(container.name.as_str());
                amounts.insert(amount);
            }
        }
        let Some(amount) = amounts.pop_first() else {
            return Ok(None);
        };
        if !amounts.is_empty() {
            return Err(Error::request(format!(
                "the containers ask for different amounts of {NAME}"
            ))
            .with_remedy("give them the same, or put them in separate pods"));
        }
        let percent = parse(amount)?;
        Ok(Some(Self {
            containers,
            percent,
        }))
    }

    /// The request that the resource makes, together with the pod's `annotated` settings.
    pub fn request(&self, annotated: Settings) -> Result<Request> {
        let count = match annotated.get(Key::Count) {
            Some(count) => count.to_owned(),
            None => self.percent.div_ceil(WHOLE).to_string(),
        };
        let mut implied = Settings::default();
        implied.add(Key::Count, &count)?;
        let gpus = Request::from_settings(implied.clone(), Spelling::Annotations)?.count;
        let each = self.percent_of_each(gpus, annotated.get(Key::Count).is_some())?;
        implied.add(Key::Fraction, &format!("{each}/{WHOLE}"))?;
        implied.add(Key::Containers, &join(&self.containers, " "))?;

        if annotated.get(Key::Memory).is_some() {
            return Err(self.contradicted_by(Key::Memory));
        }
        let mut settings = annotated;
        for (key, value) in implied.iter() {
            if settings.get(key).is_none() {
                settings.add(key, value)?;
            }
        }
        let request = Request::from_settings(settings, Spelling::Annotations)?;
        let paid_for = Request::from_settings(implied, Spelling::Annotations)?;
        if request.share != paid_for.share {
            return Err(self.contradicted_by(Key::Fraction));
        }
        if BTreeSet::from_iter(&request.containers) != BTreeSet::from_iter(&paid_for.containers) {
            return Err(self.contradicted_by(Key::Containers));
        }
        Ok(request)
    }

    /// Without `tfgpu.count`, only whole GPUs come several at a time.
    fn percent_of_each(&self, gpus: usize, is_counted: bool) -> Result<usize> {
        let each = self.percent / gpus;
        let is_even = self.percent.is_multiple_of(gpus) && each <= WHOLE;
        if is_even && (is_counted || gpus == 1 || each == WHOLE) {
            return Ok(each);
        }
        Err(Error::request(format!(
            "{NAME}: {} is neither a share of one GPU nor whole GPUs",
            self.percent
        ))
        .with_remedy(format!(
            "ask for up to {WHOLE} or a multiple of {WHOLE}, or set a {} that divides it evenly",
            Key::Count
        )))
    }

    fn contradicted_by(&self, key: Key) -> Error {
        Error::request(format!("{key} disagrees with {NAME}: {}", self.percent))
            .with_remedy("remove the annotation")
    }
}

/// An extended resource always has a limit, and its request is the same.
fn amount_of(container: &Container) -> Option<&str> {
    let amount = container.resources.as_ref()?.limits.as_ref()?.get(NAME)?;
    match amount.0.as_str() {
        "0" => None,
        amount => Some(amount),
    }
}

/// The API server writes 1000 as `1k`.
fn parse(amount: &str) -> Result<usize> {
    match amount.replace('k', "000").parse::<usize>() {
        Ok(percent) if percent <= MAX_GPUS * WHOLE => Ok(percent),
        _ => Err(
            Error::request(format!("{NAME}: {} is too much", excerpt(amount)))
                .with_remedy("write 25 for a quarter of a GPU, or 200 for two GPUs"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use crate::cluster::demand::Demand;
    use crate::error::Result;
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Map, json};

    /// A pod whose containers `a` and `b` ask for these amounts, with annotations like `count=2`.
    fn pod(amounts: [&str; 2], annotations: &str) -> Pod {
        let container = |name, amount| json!({"name": name, "resources": {"limits": {"tfgpu/percent": amount}}});
        let pairs = annotations
            .split(' ')
            .filter_map(|pair| pair.split_once('='));
        let annotations: Map<_, _> = pairs
            .map(|(key, value)| (format!("tfgpu.{key}"), value.into()))
            .collect();
        let containers = [container("a", amounts[0]), container("b", amounts[1])];
        let pod =
            json!({"metadata": {"annotations": annotations}, "spec": {"containers": containers}});
        serde_json::from_value(pod).unwrap()
    }

    fn demand(pod: &Pod) -> Result<Demand> {
        Demand::of(pod).map(Option::unwrap)
    }

    #[test]
    fn the_binding_writes_what_the_resource_means_and_the_bound_pod_reads_the_same() {
        for (amounts, annotations, expected) in [
            (["25", "0"], "", ["25/100", "1", "a"]),
            (["0", "100"], "model=A100", ["100/100", "1", "b"]),
            (["1k", "1k"], "", ["100/100", "10", "a b"]),
            (["50", "0"], "count=2", ["25/100", "2", "a"]),
            (
                ["25", "0"],
                "fraction=0.25 containers=a",
                ["0.25", "1", "a"],
            ),
        ] {
            let mut pod = pod(amounts, annotations);
            let asked = demand(&pod).unwrap();
            let written = asked.annotations(&asked.on_cpu());
            let keys = super::KEYS.map(|key| written[&key.to_string()].as_str());
            assert_eq!(keys, expected);

            pod.metadata.annotations.as_mut().unwrap().extend(written);
            let bound = demand(&pod).unwrap();
            assert_eq!(bound.request.summary(), asked.request.summary());
            assert_eq!(bound.slots, asked.slots);
        }
    }

    #[test]
    fn a_pod_cannot_get_more_than_its_resource_pays_for() {
        for (amounts, annotations, expected) in [
            (["25", "0"], "fraction=0.5", "tfgpu.fraction disagrees"),
            (["25", "0"], "memory=70G", "tfgpu.memory disagrees"),
            (["25", "0"], "containers=a,b", "tfgpu.containers disagrees"),
            (["25", "0"], "count=2", "divides it evenly"),
            (["400", "0"], "count=2", "divides it evenly"),
            (
                ["150", "0"],
                "",
                "neither a share of one GPU nor whole GPUs",
            ),
            (["25", "50"], "", "different amounts"),
            (["25", "0"], "count=0", "is not a whole number"),
            (["900k", "0"], "", "is too much"),
            (["8Gi", "0"], "", "is too much"),
        ] {
            let error = demand(&pod(amounts, annotations)).unwrap_err().to_string();
            assert!(
                error.contains(expected),
                "{amounts:?} {annotations}: {error}"
            );
        }
    }
}
