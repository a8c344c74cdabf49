//! Which processes share a lease, and which get their own.

use crate::support::cap::*;
use crate::support::*;
use std::os::unix::process::CommandExt;

/// Runs a script, with the client as `$0`, until this many clients hold their memory. Returns the GPUs that
/// they have listed, in order, and how many leases there are.
fn held_by(host: &Host, script: &str, clients: usize) -> (Vec<usize>, usize) {
    let script = format!("{script}; wait");
    let mut command = in_session(host, "sh", "-c");
    command.arg(script).arg(client()).process_group(0);
    let shell = command
        .env("STAY", format!("echo holding; {}", host.work().display()))
        .start("");
    until("all hold their memory", || {
        shell.stdout().matches("holding").count() == clients
    });
    let leases = host.leases().len();
    host.finish_work();
    let said = shell.finish().ok();
    let on_gpu = |gpu| vec![gpu; said.matches(&listing(host, &[gpu])).count()];
    until("the leases have ended", || host.leases().is_empty());
    (
        (0..host.scenario.cards.len()).flat_map(on_gpu).collect(),
        leases,
    )
}

#[test]
fn programs_that_a_script_starts_get_a_gpu_each() {
    let script = r#"for run in 1 2 3; do $0 list "$STAY" & done"#;
    assert_eq!(held_by(&session_host(3), script, 3), (vec![0, 1, 2], 3));
}

#[test]
fn ranks_that_start_at_once_share_one_lease_even_behind_a_wrapper() {
    for variable in ["LOCAL_RANK", "OMPI_COMM_WORLD_RANK"] {
        let script = format!(
            r#"export TFGPU_REQUEST=count=2
            for rank in 0 1 2 3; do {variable}=$rank sh -c '$0 list "$STAY"; true' $0 & done"#
        );
        assert_eq!(
            held_by(&session_host(4), &script, 4),
            (vec![0, 0, 0, 0, 1, 1, 1, 1], 1)
        );
    }
}

#[test]
fn ranks_that_each_choose_a_gpu_get_the_one_that_they_chose() {
    let script =
        r#"for rank in 2 0; do LOCAL_RANK=$rank CUDA_VISIBLE_DEVICES=$rank $0 list "$STAY" & done"#;
    for request in ["", "count=2"] {
        let script = format!("export TFGPU_REQUEST={request}; {script}");
        assert_eq!(held_by(&session_host(3), &script, 2), (vec![0, 2], 2));
    }
}

#[test]
fn ranks_that_are_typed_into_a_shell_are_commands_of_their_own() {
    let script = r#"exec bash -c 'set -m; for rank in 0 1; do LOCAL_RANK=$rank $0 list "$STAY" & done; wait' $0"#;
    assert_eq!(held_by(&session_host(2), script, 2), (vec![0, 1], 2));
}

#[test]
fn what_a_program_starts_shares_its_budget_and_numbers_its_gpus_as_it_does() {
    let host = session_host(3);
    let mut program = bare(&host, "");
    program.env("TFGPU_REQUEST", "devices=2 memory=8GiB");
    let mut program = Notebook::start(program);
    assert!(program.takes(5000));
    for setting in ["", "CUDA_VISIBLE_DEVICES=0"] {
        let said = program.step(&format!(
            "{setting} {} list gpu=0 take=5000",
            client().display()
        ));
        assert_eq!(
            said,
            listing(&host, &[2]) + "context: granted\n5000: refused"
        );
    }
}

#[test]
fn a_child_that_asks_for_something_else_gets_a_lease_of_its_own() {
    let host = session_host(3);
    let mut program = Notebook::start(bare(&host, ""));
    let mut child =
        |setting| program.step(&format!("{setting} {} list", client().display())) + "\n";
    assert_eq!(child("TFGPU_REQUEST=count=2"), listing(&host, &[2, 1]));
    assert_eq!(child("CUDA_VISIBLE_DEVICES=2"), listing(&host, &[2]));
    until("only the parent's is left", || host.leases().len() == 1);
}

#[test]
fn a_commands_lease_lasts_as_long_as_its_ranks_and_a_stop_spares_the_launcher() {
    let host = session_host(2);
    // The older rank is the later to start CUDA.
    let script = "cd $1
        LOCAL_RANK=0 $0 'sleep .1; until [ -e first ]; do sleep .05; done' gpu=0 'touch second' hold &
        sleep .1; LOCAL_RANK=1 $0 gpu=0 'touch first; until [ -e second ]; do sleep .05; done'
        echo one is left; wait; echo none is left; $2";
    let mut launcher = in_session(&host, "sh", "-c");
    let mut launcher = launcher
        .arg(script)
        .args([client(), host.path(""), host.work()])
        .start("");
    until("the first rank has ended", || {
        launcher.stdout().contains("one is left")
    });
    assert_eq!(host.lease_names(), ["sh"]);
    host.tfgpu("stop sh").ok();
    until("the launcher goes on", || {
        launcher.stdout().contains("none is left")
    });
    assert_eq!(host.leases().len(), 0);
    assert!(launcher.is_running());
}

#[test]
fn a_kernel_has_its_own_lease_even_if_its_server_has_started_cuda() {
    let host = session_host(2);
    let mut server = Notebook::start(bare(&host, ""));
    std::os::unix::fs::symlink("/bin/true", host.path("ipykernel_launcher")).unwrap();
    let kernel = format!(
        "PATH={} {} list ipykernel_launcher",
        host.path("").display(),
        client().display()
    );
    assert_eq!(server.step(&kernel) + "\n", listing(&host, &[1]));
}
