//! The idle rule stops nothing until the self-test has seen a process that computes show as busy.

use crate::support::cap::saving_selftest;
use crate::support::selftest::*;
use crate::support::*;

const SETTINGS: &str = "monitor.interval = '100ms'\nreclaim.terminals = false\nnvml_timeout = '3s'\n\
                        reclaim.idle_after = '500ms'\nreclaim.idle_when = 'always'\nreclaim.notice = '0s'\n";
/// Enough for the rule to act twice over.
const AMPLE_SAMPLES: usize = 15;
const UNPROVED: &str = "stops nothing on the NVIDIA A100";

fn doctor(host: &Host) -> String {
    host.doctor().arg("--json").run().stdout
}

#[test]
fn an_idle_lease_is_stopped_only_once_the_step_has_passed_on_this_driver() {
    let mut host = Host::with_cuda(1);
    // The step is run even where the library is not wanted.
    host.configure(&format!("{SETTINGS}enforce = 'off'"));
    let _idle = host.job("--name notebook --fraction 0.5");
    let monitor = host.monitor();
    host.await_samples(AMPLE_SAMPLES);
    assert_eq!(host.lease_names(), ["notebook"]);
    assert_has(&doctor(&host), UNPROVED);
    drop(monitor);

    assert_has(&host.tfgpu("selftest --renew").ok(), "passed  busy");
    assert!(!doctor(&host).contains(UNPROVED));
    let _monitor = host.monitor();
    host.await_end("notebook", "idle");
    host.upgrade_driver("590.48.01");
    assert_has(&doctor(&host), UNPROVED);
}

#[test]
fn where_running_work_shows_as_idle_the_library_is_proved_and_no_lease_is_stopped() {
    let host = with_quirk(1, Quirk::Defect("hides_work"));
    // The library's steps must not time out on a busy machine.
    host.configure(&SETTINGS.replace("'3s'", "'8s'"));
    let found = findings(&mut saving_selftest(&host));
    assert_has(
        &step(&found, "busy"),
        "failed: a process that computes shows as idle",
    );
    assert!(step(&found, "cap-save").starts_with("passed"), "{found:#}");
    // Nobody has asked for a step that has failed to run again.
    assert!(!host.tfgpu("selftest --renew").ok().contains("busy"));

    let _job = host.job("--name training --fraction 0.5");
    let _monitor = host.monitor();
    host.await_samples(AMPLE_SAMPLES);
    assert_eq!(host.lease_names(), ["training"]);
}
