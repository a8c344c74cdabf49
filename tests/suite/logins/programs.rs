//! One program, and what it asks for.

use super::NO_DEVICE;
use crate::support::cap::*;
use crate::support::*;

#[test]
fn a_program_sees_one_gpu_and_its_share_grows_until_it_ends() {
    let host = session_host(3);
    let _other = host.job("--devices 0");
    let mut program = Notebook::start(bare(&host, ""));
    assert_eq!(program.step("list") + "\n", listing(&host, &[1]));
    assert_eq!(size_mib(&host, "client"), 2048);
    assert!(program.takes(30_000));
    let lease = &host.leases()[1];
    assert_eq!(lease["limit"], "capped");
    assert!(lease["gpus"][0]["used_bytes"].as_u64() > Some(30_000 * MIB));
    assert!(size_mib(&host, "client") > 30_000);
    assert_eq!(program.step("printenv TF_FORCE_GPU_ALLOW_GROWTH"), "true");
    assert_eq!(program.stderr(), "");

    drop(program);
    until("only the job's files are left", || {
        host.ledger_files() == FILES_PER_JOB
    });
}

#[test]
fn a_program_that_starts_no_cuda_holds_nothing_and_sees_the_whole_host_in_nvml() {
    let host = session_host(2);
    let said = bare(&host, "nvml-list")
        .arg(format!("{TFGPU} status --json"))
        .ok();
    let (listed, status) = said.split_at(said.find('{').unwrap());
    assert_eq!(listed.lines().count(), 2);
    assert_eq!(items(&json(status)["leases"]).len(), 0);
}

#[test]
fn the_drivers_own_tools_and_display_servers_take_no_lease_even_if_they_start_cuda() {
    let host = session_host(2);
    for name in ["nvidia-smi", "gnome-shell"] {
        std::os::unix::fs::symlink(client(), host.path(name)).unwrap();
        assert_eq!(
            in_session(&host, host.path(name), "list").ok(),
            listing(&host, &[0, 1])
        );
    }
}

#[test]
fn once_it_has_a_lease_its_own_gpu_comes_first_in_nvml() {
    let host = session_host(2);
    let said = bare(&host, "list nvml-list")
        .env("TFGPU_REQUEST", "devices=1")
        .ok();
    assert_has(
        &said,
        &format!("{:.8} is 0\n{:.8} is 1", host.uuid(1), host.uuid(0)),
    );
}

#[test]
fn the_variable_asks_for_something_else_and_the_config_gives_the_default() {
    let host = session_host(4);
    let run = |request: &str, steps| bare(&host, steps).env("TFGPU_REQUEST", request).ok();
    assert_eq!(run("count=3", "list"), listing(&host, &[0, 1, 2]));
    assert_has(
        &run("memory=20GiB", "gpu=0 size take=21000"),
        "of 20480\n21000: refused",
    );
    assert_has(&run("grace=5s", "gpu=0 take=21000"), "21000: granted");
    assert_has(
        &run("memory=4GiB cap=false", "list gpu=0 take=21000"),
        "21000: granted",
    );

    host.configure("enforce = 'library'\nlogins.request = 'up-to=8GiB'");
    assert_has(
        &run("", "gpu=0 take=7000 take=2000"),
        "7000: granted\n2000: refused",
    );
    host.configure("logins.request = 'memroy=8GiB'");
    assert_has(
        &host.tfgpu("status").run().exits(exit::HOST_FAULT),
        "unknown key memroy",
    );
}

#[test]
fn a_request_that_is_wrong_or_cannot_be_met_is_named_and_gives_no_gpu() {
    let mut host = session_host(2);
    host.quirk(1, Quirk::Fails("Memory", nvml::GPU_IS_LOST));
    for (request, complaint) in [
        ("memroy=8G", "did you mean memory?"),
        ("count=many", "count=many"),
        ("8G", "names no key"),
        ("cap=false", "with this host's default of up-to=all"),
        ("time=1h", "needs the monitor"),
        ("devices=1", "no GPU is usable"),
    ] {
        let said = bare(&host, "list")
            .env("TFGPU_REQUEST", request)
            .run()
            .fails();
        assert_has(&said, complaint);
        assert_has(&said, NO_DEVICE);
    }
}

#[test]
fn the_users_own_choice_limits_the_gpus_and_an_empty_one_means_none() {
    let host = session_host(4);
    let _other = host.job("--devices 2 --memory 8GiB");
    let with = |choice: &str| {
        bare(&host, "list")
            .env("CUDA_VISIBLE_DEVICES", choice)
            .run()
    };
    assert_eq!(with("2").ok(), listing(&host, &[2]));
    assert_eq!(with(host.uuid(1)).ok(), listing(&host, &[1]));
    let among_two = with("2,3");
    assert_has(&among_two.stderr, "set TFGPU_REQUEST=count=2");
    assert_eq!(among_two.ok(), listing(&host, &[3]));
    assert_has(&with("7").fails(), "leaves no GPU to choose from");
    for none in ["", "-1"] {
        let said = with(none).fails();
        assert!(
            said.contains(NO_DEVICE) && !said.contains("tfgpu"),
            "{said}"
        );
    }
}

#[test]
fn with_no_room_it_gets_no_device_and_a_command_that_queues_it() {
    let host = session_host(1);
    let other = host.job("");
    let said = in_session(&host, client(), "list")
        .arg("echo 'a b'")
        .run()
        .fails();
    for part in ["no room for 2GiB", "NO GPU", NO_DEVICE] {
        assert_has(&said, part);
    }
    let (_, rest) = said.split_once("queue with: tfgpu").unwrap();
    let line = format!("{TFGPU}{}", rest.lines().next().unwrap());
    let queued = in_session(&host, "sh", "-c").arg(line).start("");
    until("it waits", || host.waiters().len() == 1);
    drop(other);
    assert_eq!(queued.finish().ok(), listing(&host, &[0]) + "a b\n");
}

#[test]
fn a_refusal_reaches_the_terminal_even_if_the_output_goes_elsewhere() {
    let host = session_host(1);
    host.tfgpu("cordon --all").ok();
    let mut terminal = Terminal::open();
    let mut command = in_session(&host, "setsid", "--ctty --wait sh -c");
    command.arg("$0 list >/dev/null 2>&1").arg(client());
    let input = std::fs::File::options()
        .read(true)
        .write(true)
        .open(terminal.path());
    assert!(!command.stdin(input.unwrap()).status().unwrap().success());
    assert_has(&terminal.shown(), "cordoned");
}

#[test]
fn a_ctrl_c_while_it_asks_does_not_leave_it_with_every_gpu() {
    let host = session_host(2);
    host.tfgpu("run true").ok();
    let lock = std::fs::File::open(host.path("state"));
    let lock = nix::fcntl::Flock::lock(lock.unwrap(), nix::fcntl::FlockArg::LockExclusive).unwrap();
    let program = bare(&host, "list").start("");
    let children = format!("/proc/{0}/task/{0}/children", program.pid());
    until("it has asked", || !read(&children).is_empty());
    command("kill -INT").arg(read(&children).trim()).ok();
    drop(lock);
    assert_eq!(program.finish().ok(), listing(&host, &[0]));
}

#[test]
fn stop_ends_the_program_and_not_the_shell_that_started_it() {
    let host = session_host(1);
    let shell = in_session(&host, "sh", "-c")
        .arg("$0 gpu=0 hold; echo next")
        .arg(client())
        .start("");
    until("it has a lease", || shell.stdout().contains("holding"));
    host.tfgpu("stop").arg(&host.lease_names()[0]).ok();
    assert_has(&shell.finish().ok(), "next");
}

#[test]
fn the_jobs_of_tfgpu_slurm_and_apptainer_are_left_as_they_are() {
    let host = session_host(2);
    for variable in ["SLURM_JOB_ID", "APPTAINER_CONTAINER"] {
        assert_eq!(
            bare(&host, "list").env(variable, "7").ok(),
            listing(&host, &[0, 1])
        );
    }
    for flags in ["--memory 8GiB", "--cap false"] {
        let mut job = in_session(&host, TFGPU, &format!("run --devices 1 {flags} --"));
        job.env("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
        let said = job
            .arg(client())
            .args(["list", "env", &format!("{TFGPU} status --json")])
            .ok();
        assert!(said.starts_with(&listing(&host, &[1])), "{said}");
        assert!(!said.contains("session/lib"), "{said}");
        assert_has(&said, "XLA_PYTHON_CLIENT_PREALLOCATE=false");
        assert_eq!(said.matches(r#""job": true"#).count(), 1, "{said}");
    }
}
