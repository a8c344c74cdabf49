//! `tfgpu-runtime`: what passes through, and what real runtimes make of the rest.

use crate::support::engines::*;
use crate::support::*;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::{fs, os::unix::process::ExitStatusExt};

/// A host whose "runtime" is a script.
fn host_with_runtime(script: &str) -> Host {
    let host = Host::new(2);
    write_program(host.path("bin/runc"), &format!("#!/bin/sh\n{script}\n"));
    host.configure(&format!("runtime = {:?}", host.path("bin/runc")));
    host
}

fn bundle(host: &Host, spec: &Value) -> PathBuf {
    write(host.path("bundle/config.json"), spec.to_string());
    host.path("bundle")
}

#[test]
fn a_call_arrives_as_if_there_were_no_wrapper() {
    let report = "printf '[%s]' \"$@\"; env | sort; cat; ls /proc/self/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; echo err >&2";
    let host = host_with_runtime(&format!("{report}; exit 42"));
    let plain = bundle(&host, &spec("docker-26", ""));
    for words in [
        "features",
        "--version",
        "",
        "--root /r kill c 9",
        "update -r - c",
        "exec -p /x c",
        &format!("create -b {} c", plain.display()),
    ] {
        let through = |program: &Path| {
            let mut shell = host.program("sh", "-c");
            shell
                .arg("trap '' PIPE USR1; exec \"$0\" \"$@\" 7</dev/null")
                .arg(program)
                .words(words)
                .args(["", "a b"]);
            shell.feed("input").exits(42)
        };
        assert_eq!(
            through(RUNTIME.as_ref()),
            through(&host.path("bin/runc")),
            "{words}"
        );
    }
    assert_eq!(
        read(plain.join("config.json")),
        spec("docker-26", "").to_string()
    );
    assert!(!host.path("state").exists());
    let killed = host_with_runtime("kill -TERM $$");
    assert_eq!(
        killed.program(RUNTIME, "start c").run().status.signal(),
        Some(15)
    );
}

#[test]
fn an_allocation_leaves_the_runtime_no_descriptor_child_or_signal_of_ours() {
    let host = host_with_runtime(
        "read -r children </proc/$$/task/$$/children; echo $children; ls /proc/self/fd; exec grep -E '^Sig(Blk|Ign)' /proc/self/status",
    );
    let create = |program: &Path| {
        host.program(program, "create c")
            .current_dir(bundle(&host, &spec("docker-26", "count=1")))
            .run()
            .exits(exit::DONE)
    };
    assert_eq!(create(&host.path("bin/runc")), create(RUNTIME.as_ref()));
    assert_has(&read(host.path("bundle/config.json")), "TFGPU_GPUS");
    assert_eq!(
        host.leases(),
        [Value::Null; 0],
        "a create that ended without binding holds nothing"
    );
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
        ("create", 3, "tfgpu: no room for 3 whole"),
        ("restore", 2, "tfgpu: a checkpoint"),
    ] {
        let bundle = bundle(&host, &spec("docker-26", "count=3"));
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
        assert!(
            last["level"] == "error" && last["msg"].as_str().unwrap().starts_with(expected),
            "{last}"
        );
        assert_eq!(
            read(bundle.join("config.json")),
            spec("docker-26", "count=3").to_string()
        );
    }
}

#[test]
fn a_pods_containers_are_chosen_by_exact_name() {
    let host = Host::new(2);
    let served = |spec: &Value| env_of(&json(&host.precreate(spec).ok()), "TFGPU_GPUS").is_some();
    for (names, expected) in [
        ("train", true),
        ("setup, train", true),
        ("trai", false),
        ("TRAIN", false),
        ("trainer", false),
    ] {
        assert_eq!(
            served(&spec(
                "containerd-1.7-container",
                &format!("memory=1G;containers={names}")
            )),
            expected,
            "{names}"
        );
    }
    for (default, expected) in [("c", true), ("other", false)] {
        let mut with_default = spec("cri-o-1.37", "memory=1G");
        with_default["annotations"]["kubectl.kubernetes.io/default-container"] = default.into();
        assert_eq!(served(&with_default), expected);
    }
    assert_has(
        &host.ask("memory=1G;containers=a").exits(exit::INVALID),
        "needs a Kubernetes pod",
    );
}

#[test]
fn what_cdi_added_for_other_gpus_is_removed_and_its_driver_is_kept() {
    let host = Host::new(2);
    let mut edited_by_cdi = spec("docker-26", "devices=1");
    let mut devices = Vec::new();
    let mut rules = vec![json!({"allow": false, "access": "rwm"})];
    let mut add = |path: &str, (major, minor): (u32, u32)| {
        devices.push(json!({"path": path, "type": "c", "major": major, "minor": minor}));
        rules.push(
            json!({"allow": true, "type": "c", "major": major, "minor": minor, "access": "rwm"}),
        );
    };
    for node in [&host.node(0), &host.node(1), "/dev/nvidiactl"] {
        add(node, host.numbers(node));
    }
    for index in 0..2 {
        add(&format!("/dev/dri/card{index}"), (226, index));
        write(
            host.path(&format!("driver/sys/0000:1{index}:00.0/vendor")),
            "0x10de\n",
        );
        fs::create_dir_all(host.path(&format!("driver/sys/class/drm/card{index}"))).unwrap();
        std::os::unix::fs::symlink(
            format!("../../../0000:1{index}:00.0"),
            host.path(&format!("driver/sys/class/drm/card{index}/device")),
        )
        .unwrap();
    }
    let cuda = format!("/usr/lib64/libcuda.so.{}", driver::VERSION);
    edited_by_cdi["linux"]["devices"] = devices.into();
    edited_by_cdi["linux"]["resources"]["devices"] = rules.into();
    edited_by_cdi["mounts"] = json!([{"destination": cuda, "source": cuda}, {"destination": "/gpu", "source": host.node(0)}]);

    let edited = json(&host.precreate(&edited_by_cdi).ok());
    let paths = [
        column(&edited["linux"]["devices"], "path"),
        column(&edited["mounts"], "destination"),
    ]
    .concat();
    let mut paths: Vec<&str> = paths
        .into_iter()
        .filter(|path| !path.contains("uvm"))
        .collect();
    paths.sort_unstable();
    assert_eq!(
        paths,
        [
            "/dev/dri/card1",
            &host.node(1),
            "/dev/nvidiactl",
            "/run/tfgpu",
            &cuda
        ]
    );
    let allows = |(major, minor): (u32, u32)| {
        items(&edited["linux"]["resources"]["devices"])
            .iter()
            .any(|rule| rule["major"] == major && rule["minor"] == minor)
    };
    assert!(!allows(host.numbers(&host.node(0))) && !allows((226, 0)) && allows((226, 1)));
    assert_eq!(env_of(&edited, "LD_LIBRARY_PATH"), None);
}

/// CRI-O's recorded spec, with the paths of the machine that it was recorded on made here.
fn cri_o_bundle(host: &Host, request: &str, script: &str) -> PathBuf {
    let mut spec = spec("cri-o-1.37", request);
    spec["root"]["path"] = json!(rootfs("rootfs"));
    spec["process"]["args"] = json!(["sh", "-c", script]);
    for mount in items(&spec["mounts"])
        .iter()
        .filter(|mount| mount["type"] == "bind")
    {
        let source = mount["source"].as_str().unwrap();
        if source.ends_with("shm") {
            fs::create_dir_all(source).unwrap()
        } else {
            write(source, "")
        }
    }
    for namespace in items(&spec["linux"]["namespaces"]) {
        if let Some(path) = namespace["path"]
            .as_str()
            .filter(|path| !Path::new(path).exists())
        {
            write(path, "");
            command(&format!(
                "unshare --{}={path} true",
                namespace["type"].as_str().unwrap()
            ))
            .ok();
        }
    }
    bundle(host, &spec)
}

#[test]
#[ignore = "needs root, conmon and runc"]
fn cri_os_calls_pass_through_conmon_and_runc() {
    isolated(|| {
        let host = Host::installed(2);
        let runc = tool("podman5/bin/runc");
        host.configure(&format!("runtime = {runc:?}"));
        for words in ["--version", "features"] {
            assert_eq!(
                command("tfgpu-runtime").arg(words).run().exits(exit::DONE),
                host.program(&runc, words).run().exits(exit::DONE)
            );
        }
        // As CRI-O does, it reads the outcome of the create from conmon's sync pipe.
        let conmon = |id: &str, bundle: &Path| {
            let script = format!(
                "conmon -b $PWD -c {id} -u {id} -n {id} -p $PWD/pid -l $PWD/{id}.log --exit-dir $PWD --socket-dir-path /run -r /usr/bin/tfgpu-runtime \
                 --runtime-arg --root=/run/tfgpu-runtime 3>&1 >/dev/null | head -n 1"
            );
            json(
                &command("sh -c")
                    .arg(script)
                    .env("_OCI_SYNCPIPE", "3")
                    .current_dir(bundle)
                    .run()
                    .exits(exit::DONE),
            )
        };
        let call = |words| {
            command("tfgpu-runtime --root /run/tfgpu-runtime")
                .words(words)
                .ok()
        };
        let bundle = cri_o_bundle(
            &host,
            "fraction=0.25",
            "env; cat /dev/nvidia1; exec sleep inf",
        );
        let created = conmon("served", &bundle);
        assert_eq!(
            json(&call("state served"))["pid"],
            created["pid"],
            "{created}"
        );
        call("start served");
        until("it has run", || {
            read(bundle.join("served.log")).contains("'/dev/nvidia1': No such device or address")
        });
        assert_has(
            &read(bundle.join("served.log")),
            &format!("TFGPU_GPUS={}", host.uuid(0)),
        );
        assert_eq!(host.leases()[0]["name"], "default/p/c");

        let refused = conmon("refused", &cri_o_bundle(&host, "count=2", "true"));
        assert_has(refused["message"].as_str().unwrap(), "tfgpu: no room");
        call("kill served 9");
        call("delete --force served");
        assert_eq!(host.ledger_files(), 0);
    });
}

#[test]
#[ignore = "needs root, runc and crun"]
fn a_failed_create_frees_its_share_and_its_bundle_serves_again() {
    isolated(|| {
        let host = Host::installed(2);
        for runtime in ["runc", "crun"] {
            host.configure(&format!(
                "runtime = {:?}",
                tool(&format!("podman5/bin/{runtime}"))
            ));
            let bundle = cri_o_bundle(&host, "count=2", "");
            let run = |verb: &str, change: &dyn Fn(&mut Value)| {
                let mut spec = json(&read(bundle.join("config.json")));
                change(&mut spec);
                write(bundle.join("config.json"), spec.to_string());
                command(&format!("tfgpu-runtime {verb} {runtime}"))
                    .current_dir(&bundle)
                    .run()
            };
            assert_has(
                &run("create", &|spec| {
                    spec["process"]["args"] = json!(["/missing"])
                })
                .fails(),
                "/missing",
            );
            until("the share is back", || host.leases().is_empty());
            // This one fails before any hook runs.
            run("create", &|spec| {
                spec["mounts"][0]["type"] = "nosuchfs".into()
            })
            .fails();
            assert!(host.leases().is_empty());
            let mend = |spec: &mut Value| {
                spec["mounts"][0]["type"] = "proc".into();
                spec["process"]["args"] = json!(["sh", "-c", "echo $TFGPU_LEASE; load libcuda.so"]);
            };
            let first = run("run", &mend).ok();
            let second = run("run", &mend).ok();
            assert!(
                first != second && second.ends_with("\nlibcuda.so host\n"),
                "{first}{second}"
            );
            assert_eq!(host.ledger_files(), 0);
        }
    });
}

#[test]
#[ignore = "needs root and crun"]
fn an_update_that_resends_device_rules_keeps_the_gpu_under_crun() {
    isolated(|| {
        let host = Host::installed(2);
        let crun = tool("podman5/bin/crun");
        host.configure(&format!("runtime = {crun:?}"));
        let bundle = cri_o_bundle(&host, "devices=0", "exec sleep inf");
        command("tfgpu-runtime run --detach c")
            .current_dir(&bundle)
            .ok();
        let update = json!({"devices": [{"allow": false, "access": "rwm"}], "cpu": {"shares": 77}})
            .to_string();
        write(bundle.join("update.json"), &update);
        let probe = || {
            command("tfgpu-runtime exec c sh -c")
                .arg("cat /sys/fs/cgroup/cpu/cpu.shares /dev/nvidia1")
                .run()
                .fails()
        };
        for words in ["update --resources=- c", "update -r update.json c"] {
            command("tfgpu-runtime")
                .words(words)
                .current_dir(&bundle)
                .feed(&update)
                .ok();
            assert_eq!(
                probe(),
                "cat: can't open '/dev/nvidia1': No such device or address\n77\n"
            );
        }
        host.program(&crun, "update -r update.json c")
            .current_dir(&bundle)
            .ok();
        assert_has(&probe(), "Operation not permitted");
    });
}
