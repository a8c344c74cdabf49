//! Use that the driver's samples miss, or book to another process.

use super::rules::{AMPLE_SAMPLES, IDLE_RULE, host_with};
use crate::support::driver::compile;
use crate::support::*;
use nix::sys::signal::Signal;

/// A lease is warned after a second of idleness, and is never stopped.
const WARNING_RULE: &str =
    "reclaim.idle_after = '2s'\nreclaim.idle_when = 'always'\nreclaim.notice = '1h'";

/// A notebook that holds some memory, once a monitor has warned it as idle and has gone.
fn warned_notebook() -> (Host, Background) {
    let mut host = host_with(1, WARNING_RULE);
    let mut job = host.tfgpu("run --name notebook");
    let notebook = job.arg(compile("stand-in/notebook.c", "")).start("");
    notebook.wait_for_output();
    host.set_processes(0, &[(notebook.pid(), 1000)]);
    let _monitor = host.monitor();
    until("it is warned", || !host.notices("notebook").is_empty());
    (host, notebook)
}

/// Takes one sample, however long ago the last one was, and checks that it withdraws the warning.
#[track_caller]
fn assert_next_sample_finds_it_in_use(host: &Host) {
    host.configure(&format!(
        "monitor.interval = '1h'\nreclaim.terminals = false\n{WARNING_RULE}"
    ));
    until("the last monitor's lock is free", || {
        host.tfgpu("monitor --once").run().status.success()
    });
    let lease = &host.leases()[0];
    assert!(lease["idle_seconds"].is_null(), "{lease}");
    assert!(lease["warning"].is_null(), "{lease}");
}

#[test]
fn a_notebook_whose_threads_only_wake_is_stopped() {
    let (host, _notebook) = warned_notebook();
    assert_has(&read(host.path("notify.log")), "for a few seconds");
    host.configure_monitor(&format!("{IDLE_RULE}reclaim.idle_when = 'always'"));
    let _monitor = host.monitor();
    host.await_end("notebook", "idle");
}

#[test]
fn a_cell_that_no_sample_of_the_drivers_shows_ends_the_idle_time() {
    let (host, notebook) = warned_notebook();
    notebook.signal(Signal::SIGUSR1);
    until("the cell has run", || notebook.stdout().contains("done"));
    assert_next_sample_finds_it_in_use(&host);
    assert_eq!(host.history()[0]["busy_seconds"], 0.0);
}

#[test]
fn a_change_of_gpu_memory_ends_the_idle_time() {
    let (mut host, notebook) = warned_notebook();
    host.set_processes(0, &[(notebook.pid(), 1002)]);
    assert_next_sample_finds_it_in_use(&host);
}

#[test]
fn a_process_that_leaves_the_gpu_ends_the_idle_time() {
    let (mut host, _notebook) = warned_notebook();
    host.set_processes(0, &[]);
    assert_next_sample_finds_it_in_use(&host);
}

/// A job that has half of the GPU, and whose process has the name of an MPS server.
fn mps_server(host: &Host) -> Background {
    let program = host.path("nvidia-cuda-mps-server");
    std::os::unix::fs::symlink(compile("stand-in/notebook.c", ""), &program).unwrap();
    let mut job = host.tfgpu("run --name server --fraction 0.5");
    let server = job.arg(program).start("");
    server.wait_for_output();
    server
}

#[test]
fn a_client_of_an_mps_server_in_another_lease_is_not_idle() {
    let mut host = host_with(1, &format!("{IDLE_RULE}reclaim.idle_when = 'always'"));
    let server = mps_server(&host);
    let client = host.job("--name client --fraction 0.5");
    host.set_processes(0, &[(server.pid(), 36), (client.pid(), 1000)]);
    host.set_work(0, &[(server.pid(), 90)]);
    let _monitor = host.monitor();
    host.await_samples(AMPLE_SAMPLES);
    assert_eq!(host.lease_names(), ["server", "client"]);
    for lease in host.leases() {
        assert!(lease["utilization_percent"].is_null(), "{lease}");
    }
}

#[test]
fn the_work_of_an_mps_server_is_its_leases_if_no_other_has_the_gpu() {
    let mut host = host_with(1, "");
    let server = mps_server(&host);
    host.set_processes(0, &[(server.pid(), 36)]);
    host.set_work(0, &[(server.pid(), 90)]);
    let _monitor = host.monitor();
    until("it is busy", || {
        host.leases()[0]["utilization_percent"] == 90
    });
}
