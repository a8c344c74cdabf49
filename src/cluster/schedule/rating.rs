//! Ranks the nodes on which a pod fits.

use crate::cluster::fit::Fit;
use crate::cluster::fleet::Fleet;
use crate::cluster::pods::PodFacts;
use crate::model::request::Policy;

/// The least is the best. An earlier field counts before a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rating {
    /// A service that is all on one node ends with that node.
    has_every_replica: bool,
    /// What the policy minds, in hundredths of a GPU.
    cost: i64,
    replicas: usize,
    /// Filling one node after another keeps whole nodes for the pods that need them.
    room: i64,
    cpus_in_demand: i64,
}

impl Rating {
    pub fn of(pod: &PodFacts, node: &str, fit: &Fit, fleet: &Fleet) -> Self {
        let cpus = fleet.loads.of(node).free_cpus();
        let plain = Self {
            room: hundredths(fit.room),
            cpus_in_demand: -hundredths(cpus.unwrap_or(0.0)),
            ..Self::default()
        };
        match fit.policy {
            Policy::Spread => Self {
                cost: hundredths(1.0 - fit.emptiness),
                room: -plain.room,
                ..plain
            },
            Policy::Pack => Self {
                cost: hundredths(fit.emptiness),
                ..plain
            },
            Policy::Auto => {
                let starved = cpus.map_or(0.0, |cpus| starved_by(pod, fit, cpus, fleet));
                let elsewhere = fleet.loads.replicas_of(pod);
                let here = elsewhere.and_then(|counts| counts.get(node));
                Self {
                    has_every_replica: here.is_some()
                        && elsewhere.is_some_and(|all| all.len() == 1),
                    cost: hundredths(fit.fragments + starved),
                    replicas: here.copied().unwrap_or(0),
                    ..plain
                }
            }
        }
    }
}

/// How much more of the node's room would lack CPUs, of which `cpus` are free now.
fn starved_by(pod: &PodFacts, fit: &Fit, cpus: f64, fleet: &Fleet) -> f64 {
    let usual = fleet.usual();
    usual.short_of_cpus(fit.room_after, cpus - pod.cpus()) - usual.short_of_cpus(fit.room, cpus)
}

/// Rounding makes ties of nodes that are about as good, which the later fields then break.
#[expect(
    clippy::cast_possible_truncation,
    reason = "it is a whole number, and the cast saturates"
)]
fn hundredths(figure: f64) -> i64 {
    (figure * 100.0).round() as i64
}
