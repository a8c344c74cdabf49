//! Real conmon, runc and crun behind `tfgpu-runtime`, called as CRI-O calls them.

use crate::support::engines::*;
use crate::support::*;
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};

/// A bundle of CRI-O's recorded spec. The files and namespaces that the spec names are created.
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
        if let Some(path) = namespace["path"].as_str()
            && !Path::new(path).exists()
        {
            write(path, "");
            command(&format!(
                "unshare --{}={path} true",
                namespace["type"].as_str().unwrap()
            ))
            .ok();
        }
    }
    host.bundle(&spec)
}

/// Creates a container through conmon. As CRI-O does, it reads the outcome from conmon's sync pipe.
fn conmon(id: &str, bundle: &Path) -> Value {
    let script = format!(
        "conmon -b $PWD -c {id} -u {id} -n {id} -p $PWD/pid -l $PWD/{id}.log --exit-dir $PWD \
         --socket-dir-path /run -r /usr/bin/tfgpu-runtime \
         --runtime-arg --root=/run/tfgpu-runtime 3>&1 >/dev/null | head -n 1"
    );
    let outcome = command("sh -c")
        .arg(script)
        .env("_OCI_SYNCPIPE", "3")
        .current_dir(bundle)
        .run();
    json(&outcome.exits(exit::DONE))
}

/// Calls the wrapper about a container that `conmon` has created.
fn call(words: &str) -> String {
    command("tfgpu-runtime --root /run/tfgpu-runtime")
        .words(words)
        .ok()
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
        assert_eq!(host.ledger_files_but_resting(), 0);
    });
}

fn edit_spec(bundle: &Path, edit: impl FnOnce(&mut Value)) {
    let mut spec = json(&read(bundle.join("config.json")));
    edit(&mut spec);
    write(bundle.join("config.json"), spec.to_string());
}

fn run_wrapper(bundle: &Path, verb: &str, id: &str) -> Outcome {
    command("tfgpu-runtime")
        .args([verb, id])
        .current_dir(bundle)
        .run()
}

#[test]
#[ignore = "needs root, runc and crun"]
fn a_failed_create_frees_its_share_and_its_bundle_serves_again() {
    isolated(|| {
        let host = Host::installed(2);
        for runtime in ["runc", "crun"] {
            let program = tool(&format!("podman5/bin/{runtime}"));
            host.configure(&format!("runtime = {program:?}"));
            let bundle = cri_o_bundle(&host, "count=2", "");
            edit_spec(&bundle, |spec| {
                spec["process"]["args"] = json!(["/missing"])
            });
            assert_has(&run_wrapper(&bundle, "create", runtime).fails(), "/missing");
            until("the share is back", || host.leases().is_empty());

            // This one fails before any hook runs.
            edit_spec(&bundle, |spec| {
                spec["mounts"][0]["type"] = "nosuchfs".into()
            });
            run_wrapper(&bundle, "create", runtime).fails();
            assert!(host.leases().is_empty());

            edit_spec(&bundle, |spec| {
                spec["mounts"][0]["type"] = "proc".into();
                spec["process"]["args"] = json!(["sh", "-c", "echo $TFGPU_LEASE; load libcuda.so"]);
            });
            let first = run_wrapper(&bundle, "run", runtime).ok();
            let second = run_wrapper(&bundle, "run", runtime).ok();
            assert_ne!(first, second);
            assert!(second.ends_with("\nlibcuda.so host\n"), "{second}");
            assert_eq!(host.ledger_files_but_resting(), 0);
        }
    });
}

#[test]
#[ignore = "needs root, runc and crun"]
fn only_a_delete_that_ends_the_leases_own_container_releases_it() {
    isolated(|| {
        let host = Host::installed(2);
        for runtime in ["runc", "crun"] {
            let program = tool(&format!("podman5/bin/{runtime}"));
            host.configure(&format!("runtime = {program:?}\nrestart_grace = 0"));
            let bundle = cri_o_bundle(&host, "count=1", "exec sleep inf");
            run_wrapper(&bundle, "create", "own").ok();
            run_wrapper(&bundle, "start", "own").ok();
            run_wrapper(&bundle, "delete", "own").fails();

            // This one mounts the same lease's directory.
            edit_spec(&bundle, |spec| {
                spec["annotations"] = json!({});
                spec["linux"]["cgroupsPath"] = "/other".into();
            });
            run_wrapper(&bundle, "create", "other").ok();
            assert_has(
                &run_wrapper(&bundle, "start", "other").fails(),
                "another container's",
            );
            command("tfgpu-runtime delete --force other").ok();
            assert_eq!(host.leases()[0]["container"], "own");

            command("tfgpu-runtime delete --force own").ok();
            assert_eq!(host.ledger_files_but_resting(), 0);
        }
    });
}

#[test]
#[ignore = "needs root and runc"]
fn a_container_that_a_killed_wrapper_has_left_cannot_be_started() {
    isolated(|| {
        let host = Host::installed(2);
        let script =
            "#!/bin/sh\n/usr/sbin/runc \"$@\" || exit\n[ $1 != create ] || kill -9 $PPID\n";
        write_program(host.path("bin/runc"), script);
        host.configure(&format!("runtime = {:?}", host.path("bin/runc")));
        let bundle = cri_o_bundle(&host, "count=2", "exec sleep inf");
        assert!(!run_wrapper(&bundle, "create", "c").status.success());
        assert_eq!(json(&command("runc state c").ok())["status"], "created");
        assert!(host.leases().is_empty());
        assert_has(&run_wrapper(&bundle, "start", "c").fails(), "has ended");
        command("tfgpu-runtime delete --force c").ok();
    });
}

/// What the container `c` gets when it opens its GPU, followed by its CPU shares.
fn gpu_and_cpu_shares() -> String {
    command("tfgpu-runtime exec c sh -c")
        .arg("cat /sys/fs/cgroup/cpu/cpu.shares /dev/nvidia1")
        .run()
        .fails()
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
        for words in ["update --resources=- c", "update -r update.json c"] {
            command("tfgpu-runtime")
                .words(words)
                .current_dir(&bundle)
                .feed(&update)
                .ok();
            assert_eq!(
                gpu_and_cpu_shares(),
                "cat: can't open '/dev/nvidia1': No such device or address\n77\n"
            );
        }
        host.program(&crun, "update -r update.json c")
            .current_dir(&bundle)
            .ok();
        assert_has(&gpu_and_cpu_shares(), "Operation not permitted");
    });
}
