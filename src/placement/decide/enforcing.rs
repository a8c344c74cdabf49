//! Which kind of limit a grant gets, and what a host that requires one refuses.

use super::{Admission, Denial, GrantedGpu};
use crate::model::lease::LimitKind;
use crate::model::rules::Rules;
use crate::placement::Occupancy;

/// Whether the driver could limit the workload, on a GPU that allows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HardLimit {
    Possible,
    /// The room will be handed to a container, whose own start settles its limit.
    Deferred,
    /// The text says why not.
    Impossible(&'static str),
}

/// Refuses a share that could be enforced on no GPU, so that it does not wait for room first.
pub fn check_workload(occupancy: &Occupancy, admission: &Admission) -> Result<(), Denial> {
    let HardLimit::Impossible(why) = admission.hard_limit else {
        return Ok(());
    };
    let mut cards = occupancy.cards.iter();
    let library_can_serve = cards.any(|card| card.gpu.library_ready);
    if occupancy.rules.must_enforce && !admission.request.is_whole() && !library_can_serve {
        return Err(Denial::WorkloadUnenforceable(why));
    }
    Ok(())
}

/// The strongest limit that all of `gpus` allow.
pub fn limit_kind(
    admission: &Admission,
    rules: &Rules,
    gpus: &[GrantedGpu],
) -> Result<LimitKind, Denial> {
    if admission.request.is_whole() {
        return Ok(LimitKind::Whole);
    }
    let without_hard_limit = gpus.iter().find(|granted| !granted.gpu.hard_limit_ready);
    let why_not_hard = match (admission.hard_limit, without_hard_limit) {
        (HardLimit::Deferred, _) => return Ok(LimitKind::Advisory),
        // Only the library can see that an allocation needs more.
        _ if admission.request.up_to.is_some() => return Ok(LimitKind::Capped),
        (HardLimit::Possible, None) => return Ok(LimitKind::Hard),
        (HardLimit::Possible, Some(granted)) => {
            Denial::GpusUnenforceable(granted.gpu.why_no_hard_limit())
        }
        (HardLimit::Impossible(why), _) => Denial::WorkloadUnenforceable(why),
    };
    let is_wanted = admission.request.cap || rules.must_enforce;
    if is_wanted && gpus.iter().all(|granted| granted.gpu.library_ready) {
        return Ok(LimitKind::Capped);
    }
    if rules.must_enforce {
        return Err(why_not_hard);
    }
    Ok(LimitKind::Advisory)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::units::Bytes;
    use crate::testing::{cards, request};

    /// `facts` is a list of words. Each is something that the host or the workload has.
    fn limit(text: &str, facts: &str) -> Option<LimitKind> {
        let has = |word| facts.split(' ').any(|fact| fact == word);
        let mut gpu = cards(&[8000]).remove(0).gpu;
        gpu.hard_limit_ready = has("r615");
        gpu.library_ready = has("proof");
        let request = request(text);
        let mut admission = Admission::new(&request);
        if has("rootless") {
            admission.hard_limit = HardLimit::Impossible("it is rootless");
        }
        let rules = Rules {
            must_enforce: has("require"),
            ..Rules::default()
        };
        let granted = GrantedGpu {
            gpu,
            share: Bytes::ZERO,
            room: Bytes::ZERO,
            passes: None,
        };
        limit_kind(&admission, &rules, &[granted]).ok()
    }

    #[test]
    fn the_driver_comes_first_and_the_library_second() {
        use LimitKind::{Advisory, Capped, Hard, Whole};
        for (text, facts, expected) in [
            ("memory=1G", "", Some(Advisory)),
            ("memory=1G", "proof", Some(Capped)),
            ("memory=1G", "proof r615", Some(Hard)),
            ("memory=1G", "proof r615 rootless", Some(Capped)),
            ("memory=1G", "r615 rootless require", None),
            ("memory=1G", "proof rootless require", Some(Capped)),
            ("memory=1G cap=false", "proof", Some(Advisory)),
            ("memory=1G cap=false", "proof require", Some(Capped)),
            ("memory=1G cap=false", "proof r615", Some(Hard)),
            ("count=1", "proof require", Some(Whole)),
        ] {
            assert_eq!(limit(text, facts), expected, "{text} with {facts}");
        }
    }
}
