//! One GPU with all that is promised and used on it.

use super::Rules;
use crate::model::gpu::{Gpu, GpuProcess};
use crate::model::units::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// A position in the caller's list of leases.
    pub holder: usize,
    pub share: Bytes,
    pub used: Bytes,
    pub whole: bool,
}

impl Claim {
    pub fn unused(holder: usize, share: Bytes, whole: bool) -> Self {
        Self {
            holder,
            share,
            used: Bytes::ZERO,
            whole,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub gpu: Gpu,
    pub claims: Vec<Claim>,
    /// Memory in use that belongs to no lease.
    pub outside: Bytes,
    /// The part of `outside` that has no living process, as just after a job ends.
    pub lingering: Bytes,
    /// Largest first.
    pub outsiders: Vec<GpuProcess>,
    /// Whether a process outside every lease has a CUDA context here, however small.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outside_context: bool,
    /// The admin's reason, which may be empty.
    pub cordon: Option<String>,
    /// The holder who waits for this card.
    pub held_for: Option<usize>,
}

impl Card {
    pub fn promised(&self) -> Bytes {
        self.claims.iter().map(|claim| claim.share).sum()
    }

    /// Use that no share covers, unless it is slight.
    pub fn extra(&self, rules: &Rules) -> Bytes {
        let extra = self.outside
            + self
                .claims
                .iter()
                .map(|claim| claim.used - claim.share)
                .sum();
        if extra <= rules.idle_below {
            Bytes::ZERO
        } else {
            extra
        }
    }

    pub fn is_taken(&self, rules: &Rules) -> bool {
        let in_use =
            !self.claims.is_empty() || self.outside_context || self.extra(rules) > Bytes::ZERO;
        self.claims.iter().any(|claim| claim.whole) || (self.gpu.exclusive && in_use)
    }

    pub fn room(&self, rules: &Rules) -> Bytes {
        self.gpu.capacity - self.promised() - self.extra(rules)
    }

    /// The largest share that a new request could have here now.
    pub fn on_offer(&self, rules: &Rules) -> Bytes {
        let closed = self.gpu.fault.is_some() || self.cordon.is_some() || self.held_for.is_some();
        let mut room = self.room(rules);
        if self.gpu.free() < rules.min_free {
            room = room.min(self.gpu.free());
        }
        if closed || self.is_taken(rules) || room < rules.least_share() {
            Bytes::ZERO
        } else {
            room.floor_mib()
        }
    }

    /// This card once ended jobs' memory is back.
    pub fn settled(&self) -> Self {
        let gpu = Gpu {
            used: self.gpu.used - self.lingering,
            ..self.gpu.clone()
        };
        Self {
            gpu,
            outside: self.outside - self.lingering,
            lingering: Bytes::ZERO,
            outside_context: self.outsiders.iter().any(|process| process.computes),
            ..self.clone()
        }
    }

    /// This card once every lease has ended.
    pub fn drained(&self) -> Self {
        let mut card = Self {
            claims: Vec::new(),
            held_for: None,
            ..self.settled()
        };
        card.gpu.used = card.outside;
        card
    }

    /// This card at its best: unused and open.
    pub fn vacant(&self) -> Self {
        const AMPLE: Bytes = Bytes::mib(1 << 20);
        let mut gpu = Gpu {
            used: Bytes::ZERO,
            unopened: false,
            ..self.gpu.clone()
        };
        // A GPU that was not opened might be cappable, and one of unknown size might hold any share.
        gpu.cappable |= self.gpu.unopened;
        if self.gpu.unopened && gpu.capacity == Bytes::ZERO {
            gpu.capacity = AMPLE;
        }
        Self {
            gpu,
            ..Self::default()
        }
    }
}
