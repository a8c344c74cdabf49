//! How the admin closes GPUs: to everyone by a cordon, or to most by a reservation. Either may lie ahead.

use super::gpu::GpuUuid;
use super::request::Request;
use super::who::Who;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A GPU that the admin keeps for one user or group.
#[derive(Clone, Debug, PartialEq)]
pub struct Reserved {
    pub holder: Who,
    /// In Unix seconds. The start is 0 for a reservation that began when it was made.
    pub from: u64,
    pub until: u64,
    pub begins_in: Duration,
    /// Such as `for alice until 2027-01-15 18:00`, and safe to print.
    pub description: String,
    /// Of the users who are waiting or asking, those that `holder` includes.
    pub admitted: BTreeSet<u32>,
}

impl Reserved {
    pub fn has_begun(&self) -> bool {
        self.begins_in.is_zero()
    }

    pub fn admits(&self, request: &Request) -> bool {
        request
            .owner
            .is_some_and(|uid| self.admitted.contains(&uid))
    }
}

/// A cordon that has been announced, and is not in force yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Maintenance {
    /// In Unix seconds.
    pub at: u64,
    pub reason: String,
    /// Such as `from 2027-01-15 18:00 (new driver)`, and safe to print.
    pub description: String,
    /// How long work that starts now may last, with its grace.
    pub left: Duration,
    /// The host's own time limit, for those of the users who are waiting or asking that have one.
    pub host_limits: BTreeMap<u32, Duration>,
}

impl Maintenance {
    pub fn leaves_time_for(&self, request: &Request) -> bool {
        let of_host = request
            .owner
            .and_then(|uid| self.host_limits.get(&uid).copied());
        let limit = request.time.or(of_host);
        limit.is_some_and(|time| time <= request.time_to_end_within(self.left))
    }
}

/// By UUID, or by `Cordons::ALL`.
#[derive(Clone, Debug, Default)]
pub struct Cordons {
    /// The admin's reasons, which may be empty.
    pub in_force: BTreeMap<String, String>,
    pub announced: BTreeMap<String, Maintenance>,
}

impl Cordons {
    /// The name of the cordon that covers every GPU, present or not.
    pub const ALL: &str = "all";

    /// Whether the GPU is cordoned by itself, and not only with all the others.
    pub fn singles_out(&self, uuid: &GpuUuid) -> bool {
        self.in_force.contains_key(&uuid.0)
    }

    /// `None` if the GPU is in service.
    pub fn reason(&self, uuid: &GpuUuid) -> Option<&String> {
        self.in_force.get(&uuid.0).or(self.in_force.get(Self::ALL))
    }

    /// The first that concerns any of these GPUs.
    pub fn maintenance<'a>(
        &self,
        uuids: impl Iterator<Item = &'a GpuUuid>,
    ) -> Option<&Maintenance> {
        let names = uuids.flat_map(|uuid| [uuid.0.as_str(), Self::ALL]);
        let announced = names.filter_map(|name| self.announced.get(name));
        announced.min_by_key(|maintenance| maintenance.at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{request, uuid};

    #[test]
    fn a_gpus_own_cordon_comes_before_the_one_on_all() {
        let cordons = Cordons {
            in_force: [
                (uuid(0).0, "ECC".into()),
                (Cordons::ALL.into(), "move".into()),
            ]
            .into(),
            ..Cordons::default()
        };
        assert_eq!(cordons.reason(&uuid(0)).unwrap(), "ECC");
        assert_eq!(cordons.reason(&uuid(1)).unwrap(), "move");
    }

    #[test]
    fn work_must_end_with_its_grace_before_maintenance() {
        const HOUR: Duration = Duration::from_secs(3600);
        let maintenance = Maintenance {
            left: 2 * HOUR,
            host_limits: [(1, HOUR), (2, 3 * HOUR)].into(),
            ..Maintenance::default()
        };
        for (text, uid, expected) in [
            ("", 0, false),
            ("time=119m", 0, true),
            ("time=2h", 0, false),
            ("time=115m grace=10m", 0, false),
            ("", 1, true),
            ("", 2, false),
            ("time=1h", 2, true),
        ] {
            let request = request(format!("count=1 {text}").trim()).on_behalf_of(uid);
            assert_eq!(
                maintenance.leaves_time_for(&request),
                expected,
                "{text} of {uid}"
            );
        }
    }
}
