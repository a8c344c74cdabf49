//! `tfgpu-runtime`: what passes through it, and what it edits.

use crate::support::*;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;

/// A host whose "runtime" is a script.
fn host_with_runtime(script: &str) -> Host {
    let host = Host::new(2);
    write_program(host.path("bin/runc"), &format!("#!/bin/sh\n{script}\n"));
    host.configure(&format!("runtime = {:?}", host.path("bin/runc")));
    host
}

const RUNTIMES_EXIT_CODE: i32 = 42;

/// Prints all that a runtime inherits: arguments, env, input, descriptors and signals.
const REPORT_INHERITANCE: &str = r#"
printf '[%s]' "$@"
env | sort
cat
ls /proc/self/fd
grep -E '^Sig(Blk|Ign)' /proc/self/status
echo err >&2
"#;

/// Calls `program` with ignored signals, an extra descriptor and awkward arguments.
fn call_awkwardly(host: &Host, program: &Path, words: &str) -> String {
    host.program("sh", "-c")
        .arg("trap '' PIPE USR1; exec \"$0\" \"$@\" 7</dev/null")
        .arg(program)
        .words(words)
        .args(["", "a b"])
        .feed("input")
        .exits(RUNTIMES_EXIT_CODE)
}

#[test]
fn a_call_arrives_as_if_there_were_no_wrapper() {
    let host = host_with_runtime(&format!("{REPORT_INHERITANCE}exit {RUNTIMES_EXIT_CODE}"));
    let plain = host.bundle(&spec("docker-26", ""));
    for words in [
        "features",
        "--version",
        "",
        "--root /r kill c 9",
        "update -r - c",
        "exec -p /x c",
        &format!("create -b {} c", plain.display()),
    ] {
        let wrapped = call_awkwardly(&host, RUNTIME.as_ref(), words);
        let direct = call_awkwardly(&host, &host.path("bin/runc"), words);
        assert_eq!(wrapped, direct, "{words}");
    }
    assert_eq!(
        read(plain.join("config.json")),
        spec("docker-26", "").to_string()
    );
    assert!(!host.path("state").exists());
}

#[test]
fn the_caller_sees_the_signal_that_killed_the_runtime() {
    let host = host_with_runtime("kill -TERM $$");
    let status = host.program(RUNTIME, "start c").run().status;
    assert_eq!(status.signal(), Some(nix::libc::SIGTERM));
}

/// Has `program` create or run a container that asks for a GPU.
fn ask(host: &Host, program: &Path, words: &str) -> Command {
    let bundle = host.bundle(&spec("docker-26", "count=1"));
    let mut call = host.program(program, &words.replace("BUNDLE", bundle.to_str().unwrap()));
    call.current_dir(bundle);
    call
}

#[test]
fn an_allocation_leaves_the_runtime_no_descriptor_child_or_signal_of_ours() {
    let host = host_with_runtime(&format!(
        "read -r children </proc/$$/task/$$/children; echo $children; {REPORT_INHERITANCE}exit {RUNTIMES_EXIT_CODE}"
    ));
    for words in ["create --pid-file BUNDLE/p c", "run c"] {
        let said = |program: &Path| {
            ask(&host, program, words)
                .feed("input")
                .exits(RUNTIMES_EXIT_CODE)
        };
        assert_eq!(said(&host.path("bin/runc")), said(RUNTIME.as_ref()));
        assert_has(&read(host.path("bundle/config.json")), "TFGPU_GPUS");
        assert_eq!(host.leases(), [Value::Null; 0], "a failure holds nothing");
    }
}

fn has_hooks(host: &Host) -> bool {
    read(host.path("bundle/config.json")).contains("--lease")
}

/// A script that creates a container, which is this process, as runc does.
fn creating(container: &Background) -> String {
    format!("[ $2 != --pid-file ] || printf {} >$3", container.pid())
}

#[test]
fn it_binds_the_lease_itself_with_or_without_the_engines_pid_file() {
    for words in ["create --pid-file BUNDLE/p c", "create c"] {
        let container = sleeper();
        let host = host_with_runtime(&creating(&container));
        ask(&host, RUNTIME.as_ref(), words).ok();
        assert!(!has_hooks(&host));
        let lease = &host.leases()[0];
        assert_eq!(lease["pid"], container.pid());
        assert_eq!(lease["container"], "c");
        let files = fs::read_dir(host.path("bundle")).unwrap().count();
        assert_eq!(files, 1 + usize::from(words.contains("pid-file")));
    }
}

#[test]
fn it_takes_over_from_the_hooks_of_a_spec_that_podmans_hook_has_served() {
    let container = sleeper();
    let host = host_with_runtime(&creating(&container));
    let mut asking = spec("podman-5", "count=1");
    let guard = json(&read(repo("hooks/guard/tfgpu-guard.json")));
    asking["hooks"] = json!({"createRuntime": [guard["hook"]]});
    let served = json(&host.precreate(&asking).ok());
    host.program(RUNTIME, "create c")
        .current_dir(host.bundle(&served))
        .ok();
    let created = json(&read(host.path("bundle/config.json")));
    assert_eq!(
        created["hooks"],
        json!({"createRuntime": [], "poststop": []})
    );
    assert_eq!(
        column(&host.status()["leases"], "id"),
        [env_of(&served, "TFGPU_LEASE").unwrap()]
    );
    assert_eq!(host.leases()[0]["pid"], container.pid());
}

#[test]
fn it_leaves_the_lease_to_hooks_where_it_must_become_the_runtime() {
    let host = host_with_runtime("");
    let wrapper = |words| ask(&host, RUNTIME.as_ref(), words);
    wrapper("run c").ok();
    assert!(has_hooks(&host));
    wrapper("create c").env("LISTEN_PID", "1").ok();
    assert!(has_hooks(&host));
    wrapper("create --pid-file relative c").ok();
    assert!(has_hooks(&host));
    host.configure("runtime = '/bin/true'");
    wrapper("create c").ok();
    assert!(has_hooks(&host));
}

#[test]
fn a_container_whose_lease_has_expired_is_deleted_and_not_left_to_start() {
    let container = sleeper();
    let host = host_with_runtime(&format!(
        "echo \"$@\"; shift 2; sleep 0.1; {}",
        creating(&container)
    ));
    host.configure(&format!(
        "runtime = {:?}\npending_timeout = '1ms'",
        host.path("bin/runc")
    ));
    let said = ask(
        &host,
        RUNTIME.as_ref(),
        "--root /r create --pid-file BUNDLE/p c",
    )
    .run();
    let said = said.exits(exit::HOST_FAULT);
    assert_has(&said, "--root /r delete --force c\n");
    assert_has(&said, "raise pending_timeout");
    assert_eq!(host.ledger_files_but_resting(), 0);
}

#[test]
fn a_runtime_that_is_told_to_end_during_a_create_can_clean_up() {
    let host = host_with_runtime(&format!(
        "trap 'exit {RUNTIMES_EXIT_CODE}' TERM; echo ready; while :; do sleep 0.05; done"
    ));
    let wrapper = ask(&host, RUNTIME.as_ref(), "create c").start("");
    until("the runtime runs", || !wrapper.stdout().is_empty());
    wrapper.signal(Signal::SIGTERM);
    wrapper.finish().exits(RUNTIMES_EXIT_CODE);
    assert_eq!(host.ledger_files_but_resting(), 0);
}

#[test]
fn a_create_that_is_killed_takes_the_runtime_and_the_lease_along() {
    let host = host_with_runtime("echo $$; exec sleep 600");
    let wrapper = ask(&host, RUNTIME.as_ref(), "create c").start("");
    until("the runtime runs", || wrapper.stdout().ends_with('\n'));
    let runtime = format!("/proc/{}/cmdline", wrapper.stdout().trim());
    assert_eq!(host.leases().len(), 1);
    wrapper.signal(Signal::SIGKILL);
    until("both have ended", || {
        fs::read(&runtime).unwrap_or_default().is_empty() && host.leases().is_empty()
    });
}

#[test]
fn the_name_that_it_is_called_by_chooses_the_runtime() {
    let host = host_with_runtime("echo configured");
    write_program(host.path("elsewhere/crun"), "#!/bin/sh\necho named");
    let link = format!(
        "/etc/tfgpu/wrapped{}",
        host.path("elsewhere/crun").display()
    );
    assert_eq!(host.program(RUNTIME, "features").ok(), "configured\n");
    assert_eq!(host.program(RUNTIME, "features").arg0(link).ok(), "named\n");
}

#[test]
fn it_never_takes_itself_for_the_real_runtime() {
    let host = host_with_runtime("echo real \"$@\"");
    fs::create_dir(host.path("link")).unwrap();
    std::os::unix::fs::symlink(RUNTIME, host.path("link/runc")).unwrap();
    command("install -D")
        .arg(RUNTIME)
        .arg(host.path("copy/runc"))
        .ok();
    write_program(
        host.path("script/runc"),
        &format!("#!/bin/sh\nexec {RUNTIME} \"$@\"\n"),
    );
    let path =
        std::env::join_paths(["link", "copy", "script", "bin"].map(|folder| host.path(folder)))
            .unwrap();
    for configured in [
        "".to_owned(),
        format!("runtime = {RUNTIME:?}"),
        "runtime = '/missing'".into(),
    ] {
        host.configure(&configured);
        let own_flag = format!("--config={} list", host.config_path().display());
        assert_eq!(
            command(RUNTIME).words(&own_flag).env("PATH", &path).ok(),
            "real list\n"
        );
    }
}

#[test]
fn a_refusal_goes_to_the_log_and_leaves_the_bundle_alone() {
    let host = host_with_runtime("echo reached");
    for (command, code, expected) in [
        ("create", exit::NO_ROOM, "tfgpu: no room for 3 whole"),
        ("restore", exit::INVALID, "tfgpu: a checkpoint"),
    ] {
        let bundle = host.bundle(&spec("docker-26", "count=3"));
        let mut call = host.program(
            RUNTIME,
            &format!("--log log.json --log-format json {command} c"),
        );
        assert!(
            !call
                .current_dir(&bundle)
                .run()
                .exits(code)
                .contains("reached")
        );
        let last = json(read(bundle.join("log.json")).lines().last().unwrap());
        assert_eq!(last["level"], "error");
        assert!(
            last["msg"].as_str().unwrap().starts_with(expected),
            "{last}"
        );
        assert_eq!(
            read(bundle.join("config.json")),
            spec("docker-26", "count=3").to_string()
        );
    }
}

fn gets_a_gpu(host: &Host, spec: &Value) -> bool {
    let edited = json(&host.precreate(spec).ok());
    env_of(&edited, "TFGPU_GPUS").is_some()
}

#[test]
fn a_pods_containers_are_chosen_by_exact_name() {
    let host = Host::new(2);
    for (names, expected) in [
        ("train", true),
        ("setup, train", true),
        ("trai", false),
        ("TRAIN", false),
        ("trainer", false),
    ] {
        let request = format!("memory=1G;containers={names}");
        let named_train = spec("containerd-1.7-container", &request);
        assert_eq!(gets_a_gpu(&host, &named_train), expected, "{names}");
    }
}

#[test]
fn only_a_pods_default_container_gets_the_share() {
    let host = Host::new(2);
    for (default, expected) in [("c", true), ("other", false)] {
        let mut named_c = spec("cri-o-1.37", "memory=1G");
        named_c["annotations"]["kubectl.kubernetes.io/default-container"] = default.into();
        assert_eq!(gets_a_gpu(&host, &named_c), expected);
    }
}

#[test]
fn naming_containers_outside_a_pod_is_refused() {
    let refusal = Host::new(2)
        .ask("memory=1G;containers=a")
        .exits(exit::INVALID);
    assert_has(&refusal, "needs a Kubernetes pod");
}

/// The major number of `/dev/dri/card*`.
const DRM_MAJOR: u32 = 226;

/// Adds a device node and the rule that allows it, as CDI does.
fn add_device(spec: &mut Value, path: &str, (major, minor): (u32, u32)) {
    let device = json!({"path": path, "type": "c", "major": major, "minor": minor});
    let rule = json!({"allow": true, "type": "c", "major": major, "minor": minor, "access": "rwm"});
    let linux = &mut spec["linux"];
    linux["devices"].as_array_mut().unwrap().push(device);
    linux["resources"]["devices"]
        .as_array_mut()
        .unwrap()
        .push(rule);
}

/// Makes sysfs say that `/dev/dri/cardN` belongs to GPU N.
fn add_drm_card(host: &Host, index: u32) {
    let address = format!("0000:1{index}:00.0");
    write(
        host.path(&format!("driver/sys/{address}/vendor")),
        "0x10de\n",
    );
    let card = host.path(&format!("driver/sys/class/drm/card{index}"));
    fs::create_dir_all(&card).unwrap();
    std::os::unix::fs::symlink(format!("../../../{address}"), card.join("device")).unwrap();
}

fn has_rule_for(spec: &Value, (major, minor): (u32, u32)) -> bool {
    let rules = items(&spec["linux"]["resources"]["devices"]);
    rules
        .iter()
        .any(|rule| rule["major"] == major && rule["minor"] == minor)
}

#[test]
fn what_cdi_added_for_other_gpus_is_removed() {
    let host = Host::new(2);
    let mut by_cdi = spec("docker-26", "devices=1");
    by_cdi["linux"]["devices"] = json!([]);
    by_cdi["linux"]["resources"]["devices"] = json!([{"allow": false, "access": "rwm"}]);
    for node in [&host.node(0), &host.node(1), "/dev/nvidiactl"] {
        add_device(&mut by_cdi, node, host.numbers(node));
    }
    for index in 0..2 {
        add_drm_card(&host, index);
        let node = format!("/dev/dri/card{index}");
        add_device(&mut by_cdi, &node, (DRM_MAJOR, index));
    }
    by_cdi["mounts"] = json!([{"destination": "/gpu", "source": host.node(0)}]);

    let edited = json(&host.precreate(&by_cdi).ok());
    let mut paths = paths_in(&edited);
    paths.retain(|path| (path.starts_with("/dev") && !path.contains("uvm")) || *path == "/gpu");
    paths.sort_unstable();
    assert_eq!(paths, ["/dev/dri/card1", &host.node(1), "/dev/nvidiactl"]);
    assert!(!has_rule_for(&edited, host.numbers(&host.node(0))));
    assert!(!has_rule_for(&edited, (DRM_MAJOR, 0)));
    assert!(has_rule_for(&edited, (DRM_MAJOR, 1)));
}
