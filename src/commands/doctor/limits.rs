//! Checks of how this host enforces shares.

use super::Checks;
use crate::host::config::Config;
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, Inventory};
use crate::model::rules::Enforce;
use crate::nvidia::cap_library::{self, CapLibrary};
use crate::nvidia::driver::Driver;
use crate::text::join;
use std::collections::BTreeSet;

const PROVE: &str = "run sudo tfgpu selftest --save";
const RENEW: &str = "run sudo tfgpu selftest --renew";

/// `gpus` are the healthy ones.
pub fn check(
    checks: &mut Checks,
    config: &Config,
    driver: &Driver,
    inventory: &Inventory,
    gpus: &[&Gpu],
) {
    if config.enforce == Enforce::Off {
        return checks.pass("limits", "advisory: enforce is off");
    }
    if gpus.is_empty() {
        return;
    }
    check_hard_limit(checks, config.enforce, inventory.has_limit_call, gpus);
    check_library(checks, config, driver, &inventory.driver_version, gpus);
}

fn check_hard_limit(
    checks: &mut Checks,
    enforce: Enforce,
    driver_has_hard_limits: bool,
    gpus: &[&Gpu],
) {
    let has_library = gpus.iter().all(|gpu| gpu.library_ready);
    let otherwise = if has_library { "capped" } else { "advisory" };
    let mut obstacles: Vec<&Fault> = gpus
        .iter()
        .filter_map(|gpu| gpu.hard_limit_obstacle.as_ref())
        .collect();
    obstacles.dedup();
    if obstacles.is_empty() {
        checks.pass(
            "limits",
            format!("hard for root's containers, {otherwise} for the rest"),
        );
    }
    for Fault { reason, remedy } in obstacles {
        if enforce == Enforce::Require && !gpus.iter().all(|gpu| gpu.can_enforce()) {
            checks.fail(
                "limits",
                format!("hard limits are required, but {reason}"),
                format!("{remedy}, or {PROVE}, or set enforce = \"auto\""),
            );
        } else if driver_has_hard_limits {
            checks.warn("limits", format!("{otherwise}: {reason}"), remedy);
        } else {
            // Nearly every host has an older driver, so that deserves no warning.
            checks.pass("limits", format!("{otherwise}: {reason}"));
        }
    }
}

fn check_library(
    checks: &mut Checks,
    config: &Config,
    driver: &Driver,
    version: &str,
    gpus: &[&Gpu],
) {
    let library = CapLibrary::of(config, version);
    let needs_proof = config.enforce != Enforce::Library;
    let proof = library.proof();
    if (!needs_proof || !proof.models.is_empty())
        && let Err(Fault { reason, remedy }) = library.prepare(driver)
    {
        return checks.fail("cap", format!("off: {reason}"), remedy);
    }
    let unproved = gpus.iter().filter(|gpu| !gpu.library_ready);
    let unproved: BTreeSet<&String> = unproved.map(|gpu| &gpu.name).collect();
    if !unproved.is_empty() && !cap_library::was_ever_tested(config) {
        return checks.warn(
            "cap",
            "shares are advisory until the library is proved",
            RENEW,
        );
    }
    if let Some(model) = unproved.iter().find(|model| proof.failed.contains(**model)) {
        let detail =
            format!("shares of the {model} are advisory, because the self-test did not pass there");
        return checks.fail("cap", detail, format!("{PROVE} to see why"));
    }
    if !unproved.is_empty() {
        let models = join(unproved, " and the ");
        let detail = format!(
            "shares of the {models} are advisory, because this tfgpu has no proof for driver {version} there"
        );
        return checks.fail("cap", detail, RENEW);
    }
    if let Some(gpu) = gpus.iter().find(|gpu| !gpu.can_resize) {
        let detail = format!(
            "shares of the {} are capped but cannot change size, because the step cap-resize did not pass",
            gpu.name
        );
        return checks.warn("cap", detail, PROVE);
    }
    if needs_proof {
        return checks.pass("cap", format!("the library is proved on driver {version}"));
    }
    checks.pass(
        "cap",
        "the library is used without a proof, as enforce asks",
    );
}
