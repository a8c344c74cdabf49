//! The library in real containers.

use crate::support::cap::*;
use crate::support::docker::Docker;
use crate::support::driver::{TRIPLET, VERSION, compile};
use crate::support::engines::*;
use crate::support::*;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

const SHARE: &str = "--annotation tfgpu.memory=8GiB";

fn installed_host() -> Host {
    let host = Host::installed(2).playing_cuda();
    host.configure("enforce = 'library'");
    host.open_ledger_to_all();
    // As root, it writes the libraries that other users need.
    host.tfgpu("status").ok();
    host
}

/// `engine` runs a command of the engine, which has a container named "shared".
fn assert_one_budget(host: &Host, engine: impl Fn(&str) -> Command) {
    assert_eq!(host.leases()[0]["limit"], "capped");
    let exec = |user: &str, steps: &str| {
        engine(&format!(
            "exec --user {user} shared /bin/env -i /bin/client {steps}"
        ))
    };
    let first = exec("0", "gpu=0 take=6144 hold").start("");
    until("the first process has its memory", || {
        first.stdout().contains("holding")
    });
    assert_has(&first.stdout(), "6144: granted");

    let second = exec("1234", "gpu=0 size nvml take=3072").run();
    assert_has(&second.stderr, "in a share of 8192MiB");
    assert_eq!(
        second.ok(),
        "context: granted\ncuda: 512 free of 8192\nnvml: 512 free and 7680 used of 8192\n3072: refused\n"
    );

    engine("exec --user 0 shared killall -KILL client").ok();
    first.finish().fails();
    assert_has(&exec("1234", "gpu=0 take=7424").ok(), "7424: granted");
}

#[test]
#[ignore = "needs root and Docker"]
fn under_docker_a_process_with_no_env_shares_the_budget_and_gets_a_killed_ones_room() {
    isolated(|| {
        let host = installed_host();
        let docker = Docker::new("");
        docker
            .command(&format!(
                "run -d --network none --runtime tfgpu --name shared {SHARE} {IMAGE}"
            ))
            .ok();
        assert_one_budget(&host, |words| docker.command(words));
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn under_rootless_podman_it_is_the_same_whichever_user_the_owner_is_mapped_to() {
    isolated(|| {
        let host = installed_host();
        for runtime in ["runc", "crun"] {
            let podman = Podman::of_user(4, runtime, Some("ann"));
            for mapping in ["", "--userns keep-id", "--userns auto"] {
                podman
                    .detached("shared", &format!("{SHARE} {mapping}"))
                    .ok();
                assert_one_budget(&host, |words| podman.command(words));
                podman.command("rm -f shared").ok();
            }
        }
    });
}

/// The container's root is then not the owner of the budget.
#[test]
#[ignore = "needs root and Podman"]
fn roots_container_in_a_user_namespace_gets_its_budget_under_old_and_new_runtimes() {
    isolated(|| {
        let host = installed_host();
        let mut podman = Podman::new(4, "runc");
        let old = ["/usr/sbin/runc", "/usr/bin/crun"].map(PathBuf::from);
        let new = ["podman5/bin/runc", "podman5/bin/crun"].map(tool);
        for runtime in [old, new].concat() {
            podman.runtime = runtime;
            podman
                .detached("shared", &format!("{SHARE} --uidmap 0:200000:65536"))
                .ok();
            assert_one_budget(&host, |words| podman.command(words));
            podman.command("rm -f shared").ok();
        }
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn another_user_of_the_host_cannot_open_the_budget_to_use_it_up() {
    isolated(|| {
        let host = installed_host();
        let spec = host.grant("memory=8GiB");
        for path in ["private/budget", "driver/budget"] {
            let said = as_user(&add_user("ann"), "cat")
                .arg(host.mounted(&spec, path))
                .run();
            assert_eq!(said.stdout, "", "{path}");
        }
        assert_has(&read(host.mounted(&spec, "private/budget")), "gpu GPU-");
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn ours_is_found_before_an_images_own_libcuda_and_in_each_usual_place() {
    isolated(|| {
        let host = installed_host();
        let root = rootfs("rootfs");
        fs::create_dir(root.join("compat")).unwrap();
        fs::copy(
            host.nvml_folder.join(format!("libcuda.so.{VERSION}")),
            root.join("compat/libcuda.so.1"),
        )
        .unwrap();
        fs::copy(compile("cuda/routes.c", ""), root.join("bin/routes")).unwrap();
        let podman = Podman::new(5, "crun");
        let flags = format!("{SHARE} --env LD_LIBRARY_PATH=/compat");

        assert_has(
            &podman.shell(&flags, "client gpu=0 size").ok(),
            "free of 8192",
        );
        let bypassed = podman
            .shell(&flags, "LD_LIBRARY_PATH=/compat client gpu=0 size")
            .run();
        assert_has(&bypassed.stderr, "another libcuda than tfgpu's");
        for folder in [
            &format!("/usr/lib/{TRIPLET}"),
            "/usr/lib64",
            "/run/tfgpu/lib",
        ] {
            let said = podman
                .shell(SHARE, &format!("env -i /bin/routes {folder}/libcuda.so.1"))
                .ok();
            assert_eq!(said, "libcuda.so.1 libtfgpu-cuda.so\n");
        }
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_that_covers_its_run_keeps_its_driver_its_budget_and_its_files() {
    isolated(|| {
        let _host = installed_host();
        let docker = Docker::new("");
        let script = "set -e; . /run/tfgpu/env; LD_LIBRARY_PATH=/run/tfgpu/lib client gpu=0 size; \
                      mount -t tmpfs none /run; client gpu=0 size; env -i /bin/client gpu=0 size; \
                      test -s $TFGPU_CONFIG_PROTO; test -s ${PYTHONPATH%%:*}/sitecustomize.py";
        let flags = format!("{SHARE} --cap-add SYS_ADMIN");
        let said = docker.shell(&flags, script).ok();
        assert_eq!(said.matches("7424 free of 8192").count(), 3, "{said}");
    });
}

#[test]
#[ignore = "needs root"]
fn the_drivers_own_limit_stays_the_first_choice() {
    let mut host = capping_host(1);
    host.offer_hard_limits("misc");
    let spec = host.grant("memory=8GiB");
    assert_eq!(host.leases()[0]["limit"], "hard");
    assert!(!paths_in(&spec).contains(&"/run/tfgpu/driver/budget"));
}
