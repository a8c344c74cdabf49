//! A job's lease lasts exactly as long as its work, and everyone is given the same answer.

use crate::support::engines::{Podman, isolated, tfgpu_as};
use crate::support::*;
use std::os::unix::process::CommandExt;

/// Closes the descriptor of the job's lock, as a daemon or Python's `subprocess` does.
const CLOSE_LOCK: &str = "exec 500>&-";

/// Runs `script` as a job on the host's one GPU. It must leave `./work` running, and exit.
#[track_caller]
fn assert_lease_lasts_with_work(script: &str) {
    let mut host = Host::new(1);
    host.work();
    let mut job = host.tfgpu("run --fraction 0.75 bash -c");
    let mut job = job.arg(script).current_dir(host.path("")).start("");
    let work: u32 = job.wait_for_output().trim().parse().unwrap();
    until("the first process has ended", || !job.is_running());

    // A start sweeps whatever has ended.
    host.ask("fraction=0.5").exits(exit::NO_ROOM);
    let id = host.leases()[0]["id"].as_str().unwrap().to_owned();
    assert!(host.path(&format!("state/{id}.files/config.pb")).exists());
    assert_eq!(host.leases()[0]["in_background"], true);
    let refusal = host.tfgpu("release").arg(&id).run().exits(exit::INVALID);
    assert_has(&refusal, &format!("still running as pid {work}"));
    host.set_processes(0, &[(work, 1000)]);
    assert_eq!(host.leases()[0]["gpus"][0]["used_bytes"], 1000 * MIB);

    host.finish_work();
    until("the lease ends", || host.leases().is_empty());
}

#[test]
fn a_lease_lasts_while_a_program_under_nohup_does() {
    // With job control, as in an interactive shell, the program has a process group of its own.
    assert_lease_lasts_with_work("set -m; nohup ./work &");
}

#[test]
fn a_lease_lasts_while_a_program_under_setsid_does() {
    assert_lease_lasts_with_work("exec setsid --fork ./work");
}

#[test]
fn a_lease_lasts_while_a_daemon_that_has_closed_its_descriptors_does() {
    assert_lease_lasts_with_work(&format!("{CLOSE_LOCK}; (setsid --fork ./work &)"));
}

#[test]
fn a_lease_passes_from_one_daemon_to_the_next() {
    let first = "sleep 0.3; setsid --fork ./work";
    assert_lease_lasts_with_work(&format!("{CLOSE_LOCK}; setsid --fork sh -c '{first}'"));
}

#[test]
fn a_lease_lasts_while_a_first_process_that_has_closed_its_descriptors_and_env_does() {
    let host = Host::new(1);
    let mut job = host.tfgpu("run bash -c");
    let script = format!("{CLOSE_LOCK}; exec env -i sh -c 'echo; exec sleep 600'");
    let job = job.arg(script).start("");
    job.wait_for_output();
    host.ask("count=1").exits(exit::NO_ROOM);
    drop(job);
    host.grant("count=1");
}

#[test]
fn a_job_can_queue_its_successor_for_the_same_gpu() {
    let host = Host::new(1);
    let successor = format!("exec {TFGPU} run --wait 5m echo started");
    for script in [
        format!("({successor}) &"),
        format!("{CLOSE_LOCK}; (sleep 0.3; {successor}) &"),
    ] {
        let job = host.tfgpu("run --wait 5m bash -c").arg(script).start("");
        assert_eq!(job.wait_for_output(), "started\n");
    }
}

#[test]
fn an_agent_that_a_job_has_started_neither_keeps_its_lease_nor_is_stopped_with_it() {
    let host = Host::new(1);
    // A process is named for its script, so this one passes for the agent.
    let agent = host.path("ssh-agent");
    write_program(&agent, "#!/bin/bash\necho $$; read -t 60 <> <(:)\n");
    for ends_by_itself in [true, false] {
        let mut job = host.tfgpu("run --wait 5m sh -c");
        let job = job.arg("$0 & exec sleep 600").arg(&agent).start("");
        let pid = job.wait_for_output();
        if ends_by_itself {
            drop(job);
        } else {
            host.tfgpu("stop --mine").ok();
        }
        until("the lease ends", || host.leases().is_empty());
        command(&format!("kill {pid}")).ok();
    }
}

#[test]
fn the_room_is_free_as_soon_as_a_job_has_exited() {
    let host = Host::new(1);
    let script = format!(
        "for _ in $(seq 20); do {TFGPU} run true && {TFGPU} run bash -c '{CLOSE_LOCK}' || exit; done"
    );
    host.program("sh", "-c").arg(script).ok();
}

#[test]
fn a_jobs_keeper_holds_no_pipe_open_and_ends_with_the_job() {
    let host = Host::new(1);
    host.work();
    let script = format!("{TFGPU} run sh -c './work >/dev/null &' | cat");
    let mut pipeline = host.program("sh", "-c");
    pipeline.arg(script).current_dir(host.path("")).ok();

    let id = host.leases()[0]["id"].as_str().unwrap().to_owned();
    let lock = host.path(&format!("state/{id}.lock"));
    let is_open = || {
        let mut find = command("sh -c");
        let found = find.arg("find /proc/[0-9]*/fd -lname $0").arg(&lock).run();
        !found.stdout.is_empty()
    };
    assert!(is_open());
    host.finish_work();
    until("no process has the lock's file open", || !is_open());
}

#[test]
#[ignore = "needs root"]
fn the_rest_of_a_pipeline_holds_no_gpu_in_anyones_eyes() {
    isolated(|| {
        let host = Host::installed(1);
        host.open_ledger_to_all();
        let mut first = tfgpu_as("ann", "run true")
            .process_group(0)
            .spawn()
            .unwrap();
        let group = first.id().cast_signed();
        let _rest = command("sleep 600").process_group(group).start("");
        assert!(first.wait().unwrap().success());
        tfgpu_as("bob", "run true").ok();
    });
}

#[test]
#[ignore = "needs root"]
fn another_user_sees_a_daemons_lease_and_its_memory() {
    isolated(|| {
        let mut host = Host::installed(1);
        host.open_ledger_to_all();
        let script = format!("{CLOSE_LOCK}; sleep 600 & echo $!");
        let daemon = tfgpu_as("ann", "run --fraction 0.5 bash -c")
            .arg(script)
            .ok();
        host.set_processes(0, &[(daemon.trim().parse().unwrap(), 1000)]);

        let status = json(&tfgpu_as("bob", "status --json").ok());
        assert_eq!(status["leases"][0]["gpus"][0]["used_bytes"], 1000 * MIB);
        assert_eq!(status["gpus"][0]["outside_bytes"], 0);
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn a_container_that_a_jobs_script_has_started_does_not_keep_its_lease() {
    isolated(|| {
        let host = Host::installed(1);
        host.open_ledger_to_all();
        let podman = Podman::of_user(4, "crun", Some("ann"));
        let start = podman.detached("database", "");
        let words = [start.get_program()].into_iter().chain(start.get_args());
        let script = Vec::from_iter(words.map(|word| format!("'{}'", word.display())));
        tfgpu_as("ann", "run sh -c").arg(script.join(" ")).ok();
        until("the lease ends", || host.leases().is_empty());
        podman.command("exec database true").ok();
    });
}

const NAMESPACES: [&str; 4] = [
    "-Urpf --mount-proc --kill-child",
    "-Urpf --kill-child",
    "-UrTf --boottime 100000 --kill-child",
    "-UrTf --boottime -1 --kill-child",
];

#[test]
#[ignore = "needs root"]
fn a_job_in_a_namespace_holds_its_gpu_for_just_as_long_as_it_runs() {
    isolated(|| {
        let host = Host::installed(1);
        for flags in NAMESPACES {
            let mut job = command(&format!("unshare {flags} tfgpu run sh -c"));
            let job = job.arg("echo; exec sleep 600").start("");
            job.wait_for_output();
            host.tfgpu("run true").run().exits(exit::NO_ROOM);
            drop(job);
            until("the lease ends", || host.leases().is_empty());

            command(&format!("unshare {flags} tfgpu run true")).ok();
            host.tfgpu("run true").ok();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_start_in_a_namespace_sweeps_no_live_lease() {
    isolated(|| {
        let host = Host::installed(3);
        let _job = host.job("");
        let _container = host.start("count=1");
        host.grant("count=1");
        for flags in NAMESPACES {
            let mut start = command(&format!("unshare {flags} tfgpu run true"));
            start.run().exits(exit::NO_ROOM);
            assert_eq!(host.leases().len(), 3, "{flags}");
        }
    });
}
