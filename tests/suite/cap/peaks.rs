//! What history learns from the library: the true peak, and what was refused.

use crate::support::cap::*;
use crate::support::docker::Docker;
use crate::support::engines::*;
use crate::support::*;
use serde_json::Value;

const GIB: u64 = 1024 * MIB;
const CONTEXT: u64 = CONTEXT_MIB * MIB;

/// The monitor takes no sample while the work runs.
fn history_after(host: &Host, work: impl FnOnce()) -> Value {
    host.tfgpu("monitor --once").ok();
    work();
    until("the lease has ended", || host.leases().is_empty());
    let mut history = Vec::new();
    until("history has it", || {
        host.tfgpu("monitor --once").ok();
        history = host.history();
        history.iter().any(|item| item["reason"] == "finished")
    });
    history.remove(0)
}

fn in_full(host: &Host, item: &Value) -> String {
    host.tfgpu("history").arg(item["id"].as_str().unwrap()).ok()
}

#[test]
fn a_job_that_is_refused_is_advised_to_ask_for_what_it_wanted() {
    let host = capping_host(1);
    let item = history_after(&host, || {
        client_job(&host, "--memory 16G", "gpu=0 take=5120 take=30720").ok();
    });
    assert_eq!(item["peak_bytes"], 5 * GIB + CONTEXT);
    assert_eq!(item["refused_bytes"], 30 * GIB);
    assert_eq!(item["refused_beside_bytes"], 5 * GIB + CONTEXT);
    let said = in_full(&host, &item);
    assert_has(&said, "Refused    30GiB more, while it held 5.5GiB");
    assert_has(&said, "tfgpu.memory=40.5GiB");
}

#[test]
fn a_peak_between_two_samples_is_recorded() {
    let host = capping_host(1);
    let item = history_after(&host, || {
        client_job(&host, "--memory 48G", "gpu=0 take=30720 free take=5120").ok();
    });
    assert_eq!(item["peak_bytes"], 30 * GIB + CONTEXT);
    assert_eq!(item["peak_is_sampled"], false);
    assert!(item["refused_bytes"].is_null());
    assert_has(&in_full(&host, &item), "--memory 35GiB");
}

#[test]
fn the_peak_is_what_all_the_processes_held_together() {
    let host = capping_host(1);
    let item = history_after(&host, || {
        let second = format!("{} gpu=0 take=2048", client().display());
        let mut job = client_job(&host, "--memory 16G", "gpu=0 take=4096");
        job.arg(&second).arg(&second).ok();
    });
    assert_eq!(item["peak_bytes"], 6 * GIB + 2 * CONTEXT);
}

#[test]
fn a_running_jobs_peak_and_refusal_are_shown() {
    let host = capping_host(1);
    let steps = "gpu=0 take=8192 free take=32768 hold";
    let job = client_job(&host, "--memory 16G", steps).start("");
    until("it holds", || job.stdout().contains("holding"));
    host.tfgpu("monitor --once").ok();
    assert_eq!(host.leases()[0]["peak_bytes"], 8 * GIB + CONTEXT);
    assert_eq!(host.history()[0]["refused_bytes"], 32 * GIB);
}

#[test]
fn a_peak_that_only_samples_saw_is_called_that() {
    let host = Host::with_cuda(1);
    let job = client_job(&host, "--memory 16G", "gpu=0 take=4096 hold").start("");
    until("it holds", || job.stdout().contains("holding"));
    host.tfgpu("monitor --once").ok();
    let item = &host.history()[0];
    assert_eq!(item["peak_is_sampled"], true);
    assert_has(&in_full(&host, item), "4.5GiB in samples");
    assert_has(&host.tfgpu("history").ok(), "4.5GiB+");
}

#[test]
fn a_job_that_spoils_its_file_runs_on_and_gets_its_row() {
    for damage in [": >", "rm"] {
        let host = capping_host(1);
        let item = history_after(&host, || {
            let script = format!(
                "{damage} \"${{TFGPU_CONFIG_PROTO%/*}}/private/peaks\" && {} gpu=0 take=1024",
                client().display()
            );
            let said = job(&host, "--memory 16G").args(["sh", "-c", &script]).ok();
            assert_has(&said, "1024: granted");
        });
        assert!(item["peak_bytes"].is_null(), "{damage}: {item}");
    }
}

#[test]
fn a_pod_gets_no_file_of_the_hosts_that_it_could_fill() {
    let host = capping_host(1);
    let pod = spec("containerd-1.7-container", "memory=8GiB");
    let edited = json(&host.precreate(&pod).ok());
    assert!(host.mounted(&edited, "private/budget").exists());
    assert!(!host.mounted(&edited, "private/peaks").exists());
}

#[test]
#[ignore = "needs root, Docker and Podman"]
fn any_user_of_a_container_leaves_its_peak_and_its_refusal() {
    isolated(|| {
        let host = Host::installed(1).playing_cuda();
        host.configure("enforce = 'library'");
        host.open_ledger_to_all();
        let _monitor = host.monitor();
        let flags = "--user 1234 --annotation tfgpu.memory=8GiB";
        let work = "/bin/client gpu=0 take=4096 free take=9216";
        let docker = Docker::new("");
        let run = format!("run --rm --network none --runtime tfgpu --name docker {flags} {IMAGE}");
        docker.command(&format!("{run} {work}")).ok();
        let rootless = Podman::of_user(4, "crun", Some("ann"));
        rootless.shell(&format!("--name podman {flags}"), work).ok();
        for name in ["docker", "podman"] {
            let item = host.await_end(name, "finished");
            assert!(item["peak_bytes"].as_u64() > Some(4 * GIB), "{item}");
            assert_eq!(item["refused_bytes"], 9 * GIB);
        }
    });
}
