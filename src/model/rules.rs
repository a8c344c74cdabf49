//! The host's settings that decide where a request fits.

use super::request::Policy;
use super::units::{Bytes, Invalid, Parsed};
use std::collections::BTreeMap;
use std::time::Duration;
use strum::{IntoStaticStr, VariantArray};

/// The least memory that a framework is left with beside the context's reserve. It must not be
/// zero, because TensorFlow reads a fraction of 0 as "everything".
const LEAST_USABLE: Bytes = Bytes::mib(64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rules {
    pub policy: Policy,
    pub min_free: Bytes,
    pub idle_below: Bytes,
    pub context_reserve: ContextReserve,
    /// Whether a share may go only where it can be enforced.
    pub must_enforce: bool,
    /// How many idle GPUs a share opens only if no shared GPU fits.
    pub keep_whole: usize,
    /// Whether `auto` fits shares tightly even on a quiet host, as it does for a cluster's pods.
    pub always_tight: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            policy: Policy::Auto,
            min_free: Bytes::mib(1024),
            idle_below: Bytes::mib(256),
            context_reserve: ContextReserve::Auto,
            must_enforce: false,
            keep_whole: 0,
            always_tight: false,
        }
    }
}

impl Rules {
    pub fn least_share(&self) -> Bytes {
        self.context_reserve.least() + LEAST_USABLE
    }
}

/// What the wrapper does with a container that reaches GPUs without asking tfgpu.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Unannotated {
    Allow,
    Refuse,
    /// The container gets a lease on whole GPUs.
    Whole,
}

/// When shares are enforced. The driver's hard limit is always preferred to the capping library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Enforce {
    /// The library is used where the self-test has proved it.
    Auto,
    /// The library is used with no proof.
    Library,
    /// As `Auto`, but a share that cannot be enforced is refused.
    Require,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueRules {
    pub order: Order,
    /// A user who has waited this long since their last turn goes first, whatever they hold.
    pub priority_after: Duration,
    /// A job whose time limit and grace add up to at most this may use the GPUs that a waiter holds.
    pub backfill: Duration,
    /// The most waiters, in all and of one user.
    pub limit: usize,
    pub limit_per_user: usize,
}

impl Default for QueueRules {
    fn default() -> Self {
        Self {
            order: Order::Fair,
            priority_after: Duration::from_secs(3600),
            // A job with a limit of one hour is short, with its usual grace.
            backfill: Duration::from_secs(61 * 60),
            limit: 100_000,
            limit_per_user: 20_000,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Order {
    /// The user who holds least goes first.
    Fair,
    /// First come, first served.
    Fifo,
}

/// How many GPUs' worth each user may hold at once. `None` is no limit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quotas {
    pub default: Option<f64>,
    /// By name or numeric ID.
    pub users: BTreeMap<String, Option<f64>>,
    /// What each member of a group may hold, by the group's name or numeric ID.
    pub groups: BTreeMap<String, Option<f64>>,
}

/// The part of each share that is left for CUDA's context.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContextReserve {
    Auto,
    Fixed(Bytes),
}

impl ContextReserve {
    const SMALL: Bytes = Bytes::mib(512);
    /// A context on an H100 takes about 540 MiB, and cuBLAS and cuDNN come on top.
    const LARGE: Bytes = Bytes::mib(1024);
    /// A GPU that is sold as 48 GB has a capacity of 44.4 GiB when ECC is on.
    const LARGE_GPU: Bytes = Bytes::mib(44 << 10);

    pub fn parse(text: &str) -> Parsed<Self> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        match Bytes::parse(text) {
            Ok(size) => Ok(Self::Fixed(size)),
            Err(Invalid { why, remedy }) => Err(Invalid::new(why, remedy + ", or \"auto\"")),
        }
    }

    /// The reserve of the smallest share.
    pub fn least(self) -> Bytes {
        match self {
            Self::Auto => Self::SMALL,
            Self::Fixed(reserve) => reserve,
        }
    }

    /// The larger reserve takes at most half of a share, so that a small share stays usable.
    pub fn of(self, share: Bytes, capacity: Bytes) -> Bytes {
        if self == Self::Auto && capacity >= Self::LARGE_GPU {
            return Bytes::mib(share.whole_mib() / 2).clamp(Self::SMALL, Self::LARGE);
        }
        self.least()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_automatic_reserve_grows_with_the_gpu_and_the_share() {
        for (share, capacity, reserve) in [
            (20_270, 81_080, 1024),
            (11_000, 45_458, 1024),
            (10_000, 40_326, 512),
            (2048, 81_080, 1024),
            (1536, 81_080, 768),
            (1024, 81_080, 512),
            (576, 81_080, 512),
        ] {
            let found = ContextReserve::Auto.of(Bytes::mib(share), Bytes::mib(capacity));
            assert_eq!(found, Bytes::mib(reserve), "{share} MiB of {capacity}");
        }
    }

    #[test]
    fn a_fixed_reserve_sets_the_smallest_share() {
        let rules = Rules {
            context_reserve: ContextReserve::parse("2GiB").unwrap(),
            ..Rules::default()
        };
        assert_eq!(rules.least_share(), Bytes::mib(2048) + LEAST_USABLE);
    }
}
