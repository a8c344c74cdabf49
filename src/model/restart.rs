//! How long a stopped container's room is kept for its restart.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How long a container's room is kept from the queue once it has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    pub grace_ms: u64,
    /// Whether Docker restarts it by a policy, and so may pause before it does.
    pub backs_off: bool,
}

impl Restart {
    /// Docker's pause doubles up to a minute, and starts afresh once a container has run for 10 s.
    const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
    /// A lease is older than its container, so this is well above Docker's 10 s.
    const STEADY_RUN: Duration = Duration::from_secs(30);

    /// For a lease that had lasted `age` when its container stopped.
    pub fn grace(self, age: Duration) -> Duration {
        let grace = Duration::from_millis(self.grace_ms);
        if self.backs_off && age < Self::STEADY_RUN {
            return grace + Self::LONGEST_BACK_OFF;
        }
        grace
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_container_that_docker_may_be_backing_off_from_has_a_longer_grace() {
        for (backs_off, age, grace) in [(false, 1, 10), (true, 1, 70), (true, 30, 10)] {
            let restart = Restart {
                grace_ms: 10_000,
                backs_off,
            };
            assert_eq!(restart.grace(Duration::from_secs(age)).as_secs(), grace);
        }
    }
}
