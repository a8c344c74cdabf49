//! Real Podman with the precreate hook.

use crate::support::driver::{TRIPLET, library};
use crate::support::engines::*;
use crate::support::*;

const QUARTER: &str = "--annotation tfgpu.fraction=0.25";

/// The bytes of `config.pb` for a quarter of one GPU with no context reserve, in hex.
const QUARTERS_CONFIG_PROTO: &str = "0a070a034750551001320e09000000000000d03f20012a0130";

/// What Podman says when the hook exits with `code`. The host's one lease must stay the only one.
#[track_caller]
fn refusal(host: &Host, podman: &Podman, flags: &str, code: i32) -> String {
    let said = podman.shell(flags, "echo started").run().fails();
    assert_has(&said, &format!("exit status {code}"));
    assert_eq!(said.matches("tfgpu: ").count(), 1, "{said}");
    assert_eq!(host.ledger_files(), FILES_PER_LEASE);
    said
}

fn gets_its_share_and_hears_refusals(version: u8, runtime: &str) {
    let mut host = Host::installed(3);
    let podman = Podman::new(version, runtime);
    host.configure("context_reserve = '0MiB'");
    host.set_processes(0, &[(OUTSIDER, 9000)]);

    let script = format!(
        "env; od -An -v -tx1 $TFGPU_CONFIG_PROTO | tr -d ' \n'; {}",
        device_probe(&host)
    );
    let said = podman
        .shell(&format!("{QUARTER} --cap-add mknod"), &script)
        .ok();
    assert_has(&said, &format!("TFGPU_GPUS={}\n", host.uuid(1)));
    assert_has(&said, "CUDA_VISIBLE_DEVICES=0\n");
    assert_has(&said, QUARTERS_CONFIG_PROTO);
    assert_reaches_only(&host, &said, 1);
    assert_eq!(host.ledger_files(), 0);

    podman.detached("train", "--annotation TFGPU.Count=2").ok();
    assert_eq!(host.leases()[0]["name"], "train");
    assert_has(
        &refusal(
            &host,
            &podman,
            "--annotation tfgpu.fraction=25",
            exit::INVALID,
        ),
        "did you mean 25%",
    );
    assert_has(
        &refusal(
            &host,
            &podman,
            "--annotation tfgpu.fraction=0.95",
            exit::NO_ROOM,
        ),
        "tfgpu: no room for 75.2GiB",
    );
    std::fs::remove_dir_all(host.path("driver/usr")).unwrap();
    assert_has(
        &refusal(&host, &podman, QUARTER, exit::HOST_FAULT),
        "tfgpu: no NVIDIA driver",
    );
    assert_eq!(podman.shell("", "echo ${TFGPU_GPUS-none}").ok(), "none\n");
    podman.command("rm -f train").ok();
    assert_eq!(host.ledger_files_but_resting(), 0);
}

#[test]
#[ignore = "needs root and Podman 4"]
fn podman_4_with_runc() {
    isolated(|| gets_its_share_and_hears_refusals(4, "runc"));
}

#[test]
#[ignore = "needs root and Podman 4"]
fn podman_4_with_crun() {
    isolated(|| gets_its_share_and_hears_refusals(4, "crun"));
}

#[test]
#[ignore = "needs root and Podman 5"]
fn podman_5_with_runc() {
    isolated(|| gets_its_share_and_hears_refusals(5, "runc"));
}

#[test]
#[ignore = "needs root and Podman 5"]
fn podman_5_with_crun() {
    isolated(|| gets_its_share_and_hears_refusals(5, "crun"));
}

#[test]
#[ignore = "needs root, Podman and cgroup v2"]
fn devices_are_kept_apart_on_cgroup_v2() {
    isolated_on("v2", || {
        let host = Host::installed(2);
        let podman = Podman::new(4, "runc");
        let said = podman
            .shell(
                "--annotation tfgpu.devices=1 --cap-add mknod",
                &device_probe(&host),
            )
            .ok();
        assert_reaches_only(&host, &said, 1);
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn a_glibc_container_loads_the_hosts_libcuda() {
    isolated(|| {
        let _host = Host::installed(1);
        let root = rootfs("stale");
        write(
            root.join("opt/old/libcuda.so.1"),
            std::fs::read(library("libcuda.so.1", "image")).unwrap(),
        );
        write(root.join("etc/ld.so.conf"), "/opt/old\n");
        command("ldconfig -r").arg(&root).ok();
        // An image that was committed under NVIDIA's toolkit has a dangling link like this one.
        std::os::unix::fs::symlink(
            "libcuda.so.470",
            root.join(format!("usr/lib/{TRIPLET}/libcuda.so.1")),
        )
        .unwrap();
        for runtime in ["runc", "crun"] {
            let podman = Podman::new(4, runtime);
            let both = "load libcuda.so.1 libcuda.so";
            let from_host = "libcuda.so.1 host\nlibcuda.so host\n";
            let locked_down = format!("{QUARTER} --user 4321 --read-only");
            let said = podman
                .shell(
                    &locked_down,
                    &format!(
                        "{both}; nvidia-smi; cat /run/tfgpu/* >/dev/null 2>&1; wc -c <$TFGPU_CONFIG_PROTO"
                    ),
                )
                .ok();
            assert_eq!(said, format!("{from_host}stand-in nvidia-smi\n25\n"));
            assert_eq!(
                podman
                    .shell(&locked_down, "env -i /bin/load libcuda.so.1")
                    .ok(),
                "libcuda.so.1 host\n"
            );
            assert_has(
                &podman
                    .shell(QUARTER, "echo >$TFGPU_CONFIG_PROTO")
                    .run()
                    .fails(),
                "Read-only file system",
            );

            let stale = |flags| {
                podman
                    .command(&format!(
                        "run --rm {flags} --rootfs {} {both}",
                        root.display()
                    ))
                    .ok()
            };
            assert_has(&stale(""), "libcuda.so.1 image");
            assert_eq!(stale(QUARTER), from_host);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn mounted_files_get_the_specs_selinux_label() {
    let host = Host::new(1);
    let mut labelled = spec("podman-5", "count=1");
    let label = "system_u:object_r:container_file_t:s0:c1,c2";
    labelled["linux"]["mountLabel"] = label.into();
    let edited = json(&host.precreate(&labelled).ok());
    for name in ["", "config.pb", "lib", "bin"] {
        let mut value = [0; 128];
        let length = rustix::fs::lgetxattr(
            host.mounted(&edited, name),
            "security.selinux",
            &mut value[..],
        )
        .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&value[..length]).trim_end_matches('\0'),
            label
        );
    }
}

#[test]
#[ignore = "needs root and Podman"]
fn the_wrapper_serves_exec_and_takes_one_lease_beside_the_hook() {
    isolated(|| {
        let host = Host::installed(2);
        let mut podman = Podman::new(4, "runc");
        podman.runtime = "/usr/bin/tfgpu-runtime".into();
        for flags in [podman.flags.clone(), String::new()] {
            podman.flags = flags;
            podman
                .detached("train", &format!("{QUARTER} --cap-add mknod"))
                .ok();
            for _ in 0..2 {
                let said = podman
                    .command("exec train sh -c")
                    .arg(format!("env; {}", device_probe(&host)))
                    .ok();
                assert_has(&said, "TFGPU_MEMORY_MIB=20270");
                assert_reaches_only(&host, &said, 0);
                assert_eq!(host.leases().len(), 1);
                podman.command("restart train").ok();
            }
            assert_has(
                &podman
                    .shell("--annotation tfgpu.count=2", "true")
                    .run()
                    .fails(),
                "tfgpu: no room",
            );
            podman.command("rm -f train").ok();
            assert_eq!(host.ledger_files_but_resting(), 0);
        }
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn the_guard_fails_a_request_that_missed_tfgpu() {
    isolated(|| {
        let _host = Host::installed(1);
        write(
            scratch("shared/guard.json"),
            read(repo("hooks/guard/tfgpu-guard.json")),
        );
        for runtime in ["runc", "crun"] {
            let mut podman = Podman::new(4, runtime);
            let guard = format!("--hooks-dir {}", scratch("shared").display());
            podman.flags += &format!(" {guard}");
            podman.shell(QUARTER, "true").ok();
            podman.flags = guard;
            podman.shell("", "true").ok();
            podman
                .shell(
                    &format!("{QUARTER} --annotation io.kubernetes.cri.container-type=sandbox"),
                    "true",
                )
                .ok();
            assert_has(
                &podman.shell(QUARTER, "true").run().fails(),
                "did not pass through tfgpu: run tfgpu install podman",
            );
            let in_pod = format!("{QUARTER} --annotation io.kubernetes.pod.uid=1");
            assert_has(
                &podman.shell(&in_pod, "true").run().fails(),
                "runtimeClassName: tfgpu",
            );
        }
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn a_create_that_fails_before_any_hook_frees_its_share() {
    isolated(|| {
        let host = Host::installed(1);
        let podman = Podman::new(4, "crun");
        podman
            .shell(
                &format!("{QUARTER} --mount type=tmpfs,destination=/bin/busybox"),
                "true",
            )
            .run()
            .fails();
        assert!(host.leases().is_empty());
        assert_ne!(host.ledger_files(), 0, "no hook has removed the record");
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn kube_play_gives_a_share_to_each_container_and_none_to_the_infra_one() {
    isolated(|| {
        let host = Host::installed(1);
        for version in [4, 5] {
            let podman = Podman::new(version, "runc");
            Podman::set_infra_image();
            let containers =
                ["main", "side"].map(|name| cluster::container(name, "exec sleep inf"));
            let pod = cluster::pod(
                "train",
                "fraction=0.25",
                serde_json::json!({"containers": containers}),
            );
            podman.command("kube play -").feed(&pod.to_string()).ok();
            assert_eq!(host.leases().len(), 2, "Podman {version}");
            podman.command("pod rm -f -t 0 train").ok();
            podman.command("system reset -f").ok();
        }
    });
}
