//! `tfgpu shell` and `tfgpu exec`.

use crate::support::cap::*;
use crate::support::*;
use std::process::Command;

fn shell(host: &Host, flags: &str) -> Command {
    let mut command = host.tfgpu(&format!("shell {flags}"));
    command
        .env("SHELL", "/bin/sh")
        .env("LD_LIBRARY_PATH", &host.nvml_folder)
        .env("CLIENT", client());
    command
}

fn exec(host: &Host, job: &str, steps: &str) -> Command {
    let mut command = host.tfgpu(&format!("exec {job} --"));
    command
        .env("LD_LIBRARY_PATH", &host.nvml_folder)
        .arg(client())
        .words(steps);
    command
}

#[test]
fn a_plain_shell_holds_nothing_and_its_programs_take_leases() {
    let host = capping_host(2);
    let script = format!(
        "{TFGPU} status --json; echo; $CLIENT list; echo $XLA_PYTHON_CLIENT_PREALLOCATE; exit 7"
    );
    let said = shell(&host, "").feed(&script).exits(7);
    assert_has(&said, r#""leases": []"#);
    assert!(
        said.ends_with(&format!("\n\n{}false\n", listing(&host, &[0]))),
        "{said}"
    );
}

#[test]
fn a_plain_shell_is_refused_where_it_would_do_nothing() {
    let host = Host::with_cuda(1);
    assert_has(
        &shell(&host, "").run().exits(exit::HOST_FAULT),
        "cap-login has not passed",
    );
    let inside = shell(&host, "--memory 8GiB").feed(&format!("{TFGPU} shell"));
    assert_has(&inside.exits(exit::INVALID), "this shell is in job");
}

#[test]
fn a_shell_with_a_request_holds_that_share_until_it_ends() {
    let host = capping_host(1);
    let script = format!("$CLIENT gpu=0 size; {}", host.work().display());
    let shell = shell(&host, "--memory 16G").start(&script);
    until("the program has run", || {
        shell.stdout().contains("of 16384")
    });
    assert_eq!(size_mib(&host, "shell"), 16384);
    host.finish_work();
    shell.finish().ok();
    assert_eq!(host.leases().len(), 0);
}

#[test]
fn exec_runs_in_the_share_of_a_job_or_of_a_bare_program() {
    let host = session_host(2);
    let request = "memory=8GiB devices=1";
    let mut bare_program = bare(&host, "");
    bare_program.env("TFGPU_REQUEST", request);
    for command in [
        client_job(&host, "--name client --memory 8GiB --devices 1", ""),
        bare_program,
    ] {
        let mut work = Notebook::start(command);
        assert!(work.takes(5000));
        let said = exec(&host, "client", "list gpu=0 take=1000 take=3000").ok();
        assert_eq!(
            said,
            listing(&host, &[1]) + "context: granted\n1000: granted\n3000: refused\n"
        );
    }
}

#[test]
fn what_exec_has_started_keeps_the_lease_and_is_stopped_with_it() {
    let host = capping_host(1);
    let job = Notebook::job(&host, "--name first --memory 8GiB");
    let second = exec(&host, "first", "gpu=0 hold").start("");
    until("it holds memory", || second.stdout().contains("holding"));
    drop(job);
    assert_eq!(host.lease_names(), ["first"]);
    host.tfgpu("stop first").ok();
    second.finish().fails();
}

#[test]
fn exec_says_why_it_cannot_join() {
    let host = capping_host(1);
    let (spec, _container) = host.start("fraction=0.5");
    let _waiter = host.job("--name waiter --wait 1h");
    let refusal = |job| exec(&host, job, "").run().exits(exit::INVALID);
    assert_has(
        &refusal(env_of(&spec, "TFGPU_LEASE").unwrap()),
        "use podman exec",
    );
    assert_has(&refusal("waiter"), "waiter is not running");
    assert_has(&refusal("nothing"), "nothing");
}
