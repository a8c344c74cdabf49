//! What comes after a container's first process: login shells, `exec`, and `docker commit`.

use crate::support::docker::Docker;
use crate::support::engines::*;
use crate::support::*;

/// As in Debian's and Red Hat's images.
const PROFILE: &str = "PATH=/usr/bin:/bin\nfor script in /etc/profile.d/*.sh; do . $script; done\n";

#[test]
#[ignore = "needs root and Docker"]
fn a_login_shell_gets_the_env_back() {
    isolated(|| {
        let host = Host::installed(1);
        let etc = rootfs("rootfs").join("etc");
        write(etc.join("profile"), PROFILE);
        write(
            etc.join("passwd"),
            "root:x:0:0::/:/bin/sh\nann:x:7:7::/:/bin/sh\n",
        );
        write(etc.join("group"), "root:x:0:\nann:x:7:\n");
        let docker = Docker::new("");
        let flags = "--runtime tfgpu --annotation tfgpu.fraction=0.25";
        let said = docker
            .shell(flags, "su - ann -c 'echo $TFGPU_GPUS; load libcuda.so'")
            .ok();
        assert_eq!(said, format!("{}\nlibcuda.so host\n", host.uuid(0)));

        let changed = "CUDA_VISIBLE_DEVICES=-1 sh -l -c 'echo $CUDA_VISIBLE_DEVICES'";
        assert_eq!(docker.shell(flags, changed).ok(), "-1\n");
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn exec_keeps_a_choice_among_the_containers_own_gpus() {
    isolated(|| {
        let host = Host::installed(3);
        let docker = Docker::new("");
        let run = "run -d --network none --runtime tfgpu --annotation tfgpu.memory=8GiB --annotation tfgpu.count=2";
        docker.command(&format!("{run} --name plain {IMAGE}")).ok();
        docker
            .command(&format!(
                "{run} --name preset -e CUDA_VISIBLE_DEVICES=1 {IMAGE}"
            ))
            .ok();
        let by_uuid = format!("-e CUDA_VISIBLE_DEVICES={} plain", host.uuid(1));
        for (arguments, expected) in [
            ("plain", "0,1\n"),
            ("-e CUDA_VISIBLE_DEVICES=1 plain", "1\n"),
            (&by_uuid, "1\n"),
            ("-e CUDA_VISIBLE_DEVICES=2 plain", "0,1\n"),
            ("preset", "0,1\n"),
            ("-e CUDA_VISIBLE_DEVICES=0 preset", "0\n"),
        ] {
            let said = docker
                .command(&format!("exec {arguments} sh -c"))
                .arg("echo $CUDA_VISIBLE_DEVICES")
                .ok();
            assert_eq!(said, expected, "{arguments}");
        }
    });
}

/// Commits a GPU container that was started with `flags`, as the image `committed`.
fn commit(docker: &Docker, flags: &str) {
    let gpu = "--runtime tfgpu --annotation tfgpu.count=1";
    docker
        .command(&format!(
            "run --network none --name source {gpu} {flags} {IMAGE} nvidia-smi"
        ))
        .ok();
    docker.command("commit source committed").ok();
}

#[test]
#[ignore = "needs root and Docker"]
fn a_committed_image_runs_under_tfgpu_again() {
    isolated(|| {
        let _host = Host::installed(1);
        let docker = Docker::new("");
        commit(&docker, "");
        let said = docker
            .command("run --rm --network none --runtime tfgpu --annotation tfgpu.memory=8GiB committed sh -c")
            .arg("env -i /bin/load libcuda.so.1; nvidia-smi")
            .ok();
        assert_eq!(said, "libcuda.so.1 host\nstand-in nvidia-smi\n");
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_committable_container_leaves_no_empty_driver_file_in_its_image() {
    isolated(|| {
        let _host = Host::installed(1);
        let docker = Docker::new("");
        commit(&docker, "--annotation tfgpu.committable=true");
        let said = docker
            .command("run --rm --network none committed sh -c")
            .arg("find /usr -type f -size 0; load libcuda.so.1")
            .ok();
        assert!(
            said.starts_with("libcuda.so.1 ") && said.contains("No such file"),
            "{said}"
        );
    });
}
