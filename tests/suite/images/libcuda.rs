//! Which libcuda a container loads: the host's, or the forward-compatible one of its image.

use crate::support::docker::Docker;
use crate::support::driver::{TRIPLET, VERSION, compile, library};
use crate::support::engines::*;
use crate::support::*;
use std::fs;
use std::path::{Path, PathBuf};

const SHARE: &str = "--annotation tfgpu.memory=8GiB";
const COMPAT: &str = "usr/local/cuda/compat";

/// Its driver runs CUDA 12.2.
fn older(mut host: Host) -> Host {
    host.driver_quirk(Quirk::CudaVersion(12_020));
    host
}

/// The flag for the env of an NVIDIA image for this CUDA, whose libcuda suits that release of the driver.
fn image_env(cuda: &str, release: u32) -> String {
    let path = scratch(&format!("env-{cuda}-{release}"));
    let required = format!(
        "cuda>={cuda} brand=tesla,driver>={release},driver<{}",
        release + 1
    );
    write(
        &path,
        format!("CUDA_VERSION={cuda}.1\nNVIDIA_REQUIRE_CUDA={required}\n"),
    );
    format!("--env-file {}", path.display())
}

fn put_in_image(path: &str, file: &Path) {
    write(rootfs("rootfs").join(path), fs::read(file).unwrap());
}

#[test]
#[ignore = "needs root and Docker"]
fn a_newer_image_loads_its_own_libcuda_and_any_other_loads_the_hosts() {
    isolated(|| {
        let _host = older(Host::installed(1));
        put_in_image(
            &format!("{COMPAT}/libcuda.so.1"),
            &library("libcuda.so.1", "compat"),
        );
        put_in_image("stubs/libcuda.so.1", &library("libcuda.so.1", "stub"));
        let docker = Docker::new("");
        let [newer, same] = ["13.0", "12.2"].map(|cuda| image_env(cuda, 580));
        for (flags, expected) in [
            (newer.clone(), "compat"),
            (format!("{newer} -e LD_LIBRARY_PATH=/stubs"), "compat"),
            (format!("{newer} --annotation tfgpu.compat=false"), "host"),
            (format!("{same} --annotation tfgpu.compat=true"), "compat"),
            (format!("{same} -e LD_LIBRARY_PATH=/{COMPAT}"), "host"),
            ("-e LD_LIBRARY_PATH=/stubs".into(), "host"),
        ] {
            let said = docker
                .shell(
                    &format!("--runtime tfgpu {SHARE} {flags}"),
                    "load libcuda.so.1",
                )
                .ok();
            assert_eq!(said, format!("libcuda.so.1 {expected}\n"), "{flags}");
        }
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn an_image_that_cannot_run_on_this_driver_is_refused_with_both_versions() {
    isolated(|| {
        let mut host = older(Host::installed(1));
        let podman = Podman::new(5, "crun");
        let refusal = |release| {
            let flags = format!("{SHARE} {}", image_env("13.0", release));
            podman.shell(&flags, "true").run().fails()
        };
        assert_has(
            &refusal(570),
            &format!("the image needs CUDA 13.0, but driver {VERSION} runs only CUDA 12.2"),
        );
        host.change(|scenario| scenario.cards[0].name = "NVIDIA GeForce RTX 4090".into());
        assert_has(&refusal(580), "does not work on NVIDIA GeForce RTX 4090");
        assert_eq!(host.ledger_files(), 0);
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn a_newer_image_gets_a_gpu_that_it_can_run_on() {
    isolated(|| {
        let mut host = older(Host::installed(2));
        host.change(|scenario| scenario.cards[0].name = "NVIDIA GeForce RTX 4090".into());
        let podman = Podman::new(5, "crun");
        let image = image_env("13.0", 580);
        let said = podman
            .shell(&format!("{SHARE} {image}"), "echo $TFGPU_GPUS")
            .ok();
        assert_eq!(said.trim(), host.uuid(1));
        let both = format!("--annotation tfgpu.count=2 {image}");
        assert_has(
            &podman.shell(&both, "true").run().fails(),
            "does not work on",
        );
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn the_cap_holds_in_front_of_the_images_libcuda_and_of_the_hosts() {
    isolated(|| {
        let host = older(Host::installed(1).playing_cuda());
        host.configure("enforce = 'library'");
        put_in_image("newer/libcuda.so.1", &host.nvml_folder.join("libcuda.so.1"));
        let podman = Podman::new(5, "crun");
        let with_compat = format!("-v {}:/{COMPAT}", rootfs("rootfs").join("newer").display());
        let script =
            "client gpu=0 take=6144 take=6144 'grep -c compat/libcuda.so.1 /proc/$PPID/maps; true'";
        for (volume, is_images) in [(with_compat.as_str(), true), ("", false)] {
            let flags = format!("{SHARE} {} {volume}", image_env("13.0", 580));
            let outcome = podman.shell(&flags, script).run();
            assert!(!outcome.stderr.contains("another libcuda"), "{outcome:?}");
            let said = outcome.ok();
            assert_has(&said, "6144: granted\n6144: refused\n");
            assert_eq!(!said.ends_with("\n0\n"), is_images, "{said}");
        }
    });
}

/// The directory of NVIDIA's forward-compatible package for release 595.
fn real_compat_package() -> PathBuf {
    tool("libcuda595/cuda-compat")
}

#[test]
#[ignore = "needs root, Podman and NVIDIA's libcuda"]
fn nvidias_real_compat_package_is_loaded_behind_the_cap() {
    isolated(|| {
        let host = older(Host::installed(1).playing_cuda());
        host.configure("enforce = 'library'");
        let root = rootfs("rootfs");
        fs::copy(compile("cuda/routes.c", ""), root.join("bin/routes")).unwrap();
        copy_dependencies(&real_compat_package().join("libcuda.so.1"), &root);
        let volume = format!("-v {}:/{COMPAT}:ro", real_compat_package().display());
        let flags = format!("{SHARE} {} {volume}", image_env("13.0", 580));
        let said = Podman::new(5, "crun")
            .shell(
                &flags,
                "LD_DEBUG=libs routes libcuda.so.1 2>&1 | grep -e 'calling init' -e ^libcuda",
            )
            .ok();
        assert_has(&said, "calling init: /run/tfgpu/cap0/libtfgpu-cuda.so");
        assert_has(&said, "\nlibcuda.so.1 libtfgpu-cuda.so\n");
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn cudas_helpers_are_found_with_no_env_and_the_unversioned_names_with_it() {
    isolated(|| {
        let host = Host::installed(1);
        let tileiras = format!("libnvidia-tileiras.so.{VERSION}");
        for name in ["libnvidia-nvvm70.so.4", &tileiras] {
            fs::copy(library(name, "host"), host.nvml_folder.join(name)).unwrap();
        }
        let podman = Podman::new(4, "runc");
        let helpers = format!(
            "libnvidia-ptxjitcompiler.so.1 libnvidia-nvvm.so.4 libnvidia-nvvm70.so.4 {tileiras} libnvidia-gpucomp.so.{VERSION}"
        );
        let unversioned = "libcuda.so libnvcuvid.so libnvidia-encode.so libnvidia-opticalflow.so libnvidia-fbc.so libnvidia-ngx.so";
        for (load, names) in [
            ("env -i /bin/load", helpers.as_str()),
            ("load", unversioned),
        ] {
            let expected: String = names
                .split(' ')
                .map(|name| format!("{name} host\n"))
                .collect();
            assert_eq!(
                podman.shell(SHARE, &format!("{load} {names}")).ok(),
                expected
            );
        }
    });
}

/// This machine's own files are the image, because they have a compiler.
#[test]
#[ignore = "needs root and Podman"]
fn gcc_links_against_libcuda_and_nvml() {
    isolated(|| {
        let _host = Host::installed(1).playing_cuda();
        let root = scratch("with-gcc");
        write(root.join("linked.c"), read(repo("tests/cuda/linked.c")));
        command("cp -a /bin /lib /lib64").arg(&root).ok();
        let flags = format!("{SHARE} -v /usr:/usr:ro -v /etc/alternatives:/etc/alternatives:ro");
        let said = Podman::new(4, "runc")
            .command(&format!(
                "run --rm {flags} --rootfs {} sh -c",
                root.display()
            ))
            .arg("gcc linked.c -lcuda -lnvidia-ml && ./a.out")
            .ok();
        assert_has(&said, "CUDA 13");
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn an_image_with_dangling_links_starts_under_old_and_new_runtimes() {
    isolated(|| {
        let _host = Host::installed(1);
        let root = rootfs("rootfs");
        for (link, target) in [
            (
                format!("usr/lib/{TRIPLET}/libcuda.so.1"),
                "libcuda.so.470.1",
            ),
            ("usr/bin/nvidia-smi".into(), "/etc/alternatives/nvidia-smi"),
        ] {
            std::os::unix::fs::symlink(target, root.join(link)).unwrap();
        }
        let mut podman = Podman::new(4, "runc");
        let old = ["/usr/sbin/runc", "/usr/bin/crun"].map(PathBuf::from);
        let new = ["podman5/bin/runc", "podman5/bin/crun"].map(tool);
        for runtime in [old, new].concat() {
            podman.runtime = runtime;
            let script =
                format!("env -i /bin/load /usr/lib/{TRIPLET}/libcuda.so.1; /usr/bin/nvidia-smi");
            assert_has(
                &podman.shell(SHARE, &script).ok(),
                "libcuda.so.1 host\nstand-in nvidia-smi\n",
            );
        }
    });
}
