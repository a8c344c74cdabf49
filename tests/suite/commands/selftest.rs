//! Each step of `tfgpu selftest`, on a stand-in libcuda that works and on one that is broken in that way.

use crate::support::driver::{TRIPLET, VERSION};
use crate::support::engines::*;
use crate::support::selftest::*;
use crate::support::*;
use std::fs;
use std::process::Command;

#[test]
fn it_passes_on_a_busy_host_measures_a_context_and_leaves_nothing() {
    let mut host = Host::with_cuda(3);
    host.configure("enforce = 'require'");
    let _busy = host.job("--devices 1");
    host.set_processes(2, &[(OUTSIDER, 70_000)]);
    let before = host.ledger_files();

    let found = findings(&mut selftest(&host));
    assert_eq!(found["ok"], true, "{found:#}");
    assert_eq!(
        step(&found, "inventory"),
        format!("passed: nvidia-smi agrees on driver {VERSION} and 3 GPUs")
    );
    assert_has(
        &step(&found, "memory"),
        "passed: a lease's memory is counted and returned",
    );
    assert_eq!(
        step(&found, "hard-limit"),
        "skipped: this host is not on cgroup v2"
    );
    assert_eq!(
        step(&found, "busy"),
        "passed: a process that computes shows as 100% busy"
    );
    assert_has(&step(&found, "torch"), "skipped: there is no python3");
    assert_eq!(found["gpu"]["uuid"], host.uuid(2));
    assert_eq!(found["context_bytes"], 530 * MIB);
    assert!(found["nvml_seconds"].as_f64().unwrap() > 0.0);
    assert_eq!(host.ledger_files(), before);
}

#[test]
fn its_report_fits_80_columns_and_ends_with_the_verdict() {
    let host = Host::with_cuda(3);

    let text = host
        .tfgpu("selftest")
        .env("PATH", host.path("nothing"))
        .ok();
    assert_has(&text, "passed  inventory  nvidia-smi agrees");
    assert!(text.ends_with("The self-test passed.\n"), "{text}");
    assert!(text.lines().all(|line| line.len() <= 80), "{text}");
}

#[test]
fn it_takes_the_first_gpu_only_if_no_other_has_room() {
    let host = Host::with_cuda(2);
    assert_eq!(findings(&mut selftest(&host))["gpu"]["index"], 1);
    let _second = host.job("--devices 1");
    assert_eq!(findings(&mut selftest(&host))["gpu"]["index"], 0);
}

#[test]
fn with_no_room_it_fails_because_cuda_did_not_run() {
    let host = Host::with_cuda(2);
    let _job = host.job("--count 2");
    let said = host.tfgpu("selftest").run().exits(exit::HOST_FAULT);
    assert_has(&said, "skipped memory     no room for 2GiB");
    assert_has(&said, "CUDA did not run");
}

#[test]
fn with_no_gpu_it_fails_and_says_why() {
    let host = Host::with_cuda(0);
    assert_fails(
        &mut selftest(&host),
        "inventory",
        "the NVIDIA driver finds no GPU",
    );
}

#[test]
fn with_no_driver_it_fails_and_says_why() {
    let host = Host::with_cuda(0);
    fs::remove_dir_all(host.path("driver")).unwrap();
    assert_has(
        &host.tfgpu("selftest").run().exits(exit::HOST_FAULT),
        "FAILED  inventory  no NVIDIA driver",
    );
}

#[test]
fn the_inventory_step_fails_where_nvidia_smi_disagrees() {
    let host = Host::with_cuda(2);
    let listing = host.nvml_folder.join("nvidia-smi.csv");
    let truth = read(&listing);
    for (listed, why) in [
        (
            truth.replace("81920", "40960"),
            "capacity is 81080MiB, but nvidia-smi says 40120MiB",
        ),
        (
            truth.replace(", 0, NVIDIA", ", 9000, NVIDIA"),
            "memory in use is 0MiB",
        ),
        (truth.replace("A100", "H100"), "name is NVIDIA A100"),
        (truth.replacen("0, GPU", "1, GPU", 1), "index is 0"),
        (
            truth.replace("GPU-a01", "GPU-b01"),
            "nvidia-smi lists GPU-b01",
        ),
        (
            truth.lines().next().unwrap().to_owned(),
            "and nvidia-smi does not",
        ),
        (
            "No devices were found".to_owned(),
            "nvidia-smi printed No devices",
        ),
    ] {
        write(&listing, listed);
        assert_fails(&mut selftest(&host), "inventory", why);
    }
}

#[test]
fn the_inventory_step_is_skipped_without_nvidia_smi() {
    let host = Host::with_cuda(2);
    fs::remove_file(host.path("driver/usr/bin/nvidia-smi")).unwrap();
    assert_eq!(
        step(&findings(&mut selftest(&host)), "inventory"),
        "skipped: nvidia-smi is not installed"
    );
}

#[test]
#[ignore = "needs root or user namespaces"]
fn the_container_step_passes_where_cuda_sees_only_its_gpu() {
    let host = Host::with_cuda(2);
    assert_has(
        &step(&findings(&mut selftest(&host)), "container"),
        "passed: CUDA sees only GPU 1",
    );
}

#[test]
#[ignore = "needs root or user namespaces"]
fn the_container_step_fails_without_the_ptx_compiler() {
    let host = Host::with_cuda(2);
    fs::remove_file(
        host.nvml_folder
            .join(format!("libnvidia-ptxjitcompiler.so.{VERSION}")),
    )
    .unwrap();
    assert_fails(
        &mut selftest(&host),
        "container",
        "cuModuleLoadData failed with error 221",
    );
}

#[test]
#[ignore = "needs root or user namespaces"]
fn the_container_step_fails_where_cuda_sees_other_gpus_or_cannot_compute() {
    for (quirk, why) in [
        (
            Quirk::Defect("sees_all"),
            "was granted, but CUDA sees GPU-a00",
        ),
        (Quirk::Defect("sees_more"), "444444444444 and GPU-a00"),
        (
            Quirk::Defect("miscomputes"),
            "the kernel gave 7 as the square of 200",
        ),
        (
            Quirk::Fails("cuInit", cuda::NO_DEVICE),
            "cuInit failed with error 100, CUDA_ERROR_NO_DEVICE",
        ),
    ] {
        assert_fails(&mut selftest(&with_quirk(2, quirk)), "container", why);
    }
}

#[test]
fn the_memory_step_fails_where_memory_is_not_shown_or_not_returned() {
    for (quirk, why) in [
        (
            Quirk::Defect("uncounted"),
            "512MiB was allocated, but NVML shows 0MiB",
        ),
        (Quirk::Defect("leaks"), "1GiB did not return"),
        (
            Quirk::Fails("cuMemAlloc", cuda::OUT_OF_MEMORY),
            "CUDA has no memory for 512MiB",
        ),
        (Quirk::Crashes("cuInit"), "SIGABRT"),
        (Quirk::Hangs("cuInit"), "it did not finish within 3s"),
    ] {
        let host = with_quirk(1, quirk);
        assert_fails(&mut selftest(&host), "memory", why);
        assert_eq!(host.ledger_files(), 0);
    }
}

/// Gives the host limits, and returns a command for its self-test.
fn selftest_with_hard_limits(host: &mut Host) -> Command {
    host.offer_hard_limits("misc");
    // The kernel would fill the cgroup that the self-test makes, which is named for its process.
    host.make_cgroup("/template", "misc");
    let mut command = host.program("/bin/sh", "-c");
    command
        .arg(r#"/bin/cp -r "$0/template" "$0/tfgpu-selftest-$$" && exec "$1" selftest --json"#)
        .arg(host.path("cgroup"))
        .arg(TFGPU)
        .env("PATH", host.path("nothing"));
    command
}

#[test]
#[ignore = "needs root"]
fn the_hard_limit_step_passes_and_lifts_its_limit() {
    let mut host = Host::with_cuda(1);
    let found = findings(&mut selftest_with_hard_limits(&mut host));
    assert_eq!(
        step(&found, "hard-limit"),
        "passed: under a limit of 2GiB, 512MiB fits and more than 2GiB does not"
    );
    let limits = host.hard_limits();
    assert!(
        limits.last().unwrap().ends_with(&u64::MAX.to_string()),
        "{limits:?}"
    );
}

#[test]
#[ignore = "needs root"]
fn the_hard_limit_step_fails_where_the_limit_does_not_hold_or_does_not_show() {
    for (quirk, why) in [
        (
            Quirk::Defect("ignores_cap"),
            "allocated more than its limit",
        ),
        (
            Quirk::Defect("whole_total"),
            "CUDA gives 79.1GiB as the GPU's size",
        ),
        (
            Quirk::Defect("cap_unreported"),
            "NVML gives the GPU's whole size",
        ),
        (
            Quirk::Fails("SetMemoryLimits", nvml::UNKNOWN),
            "cannot set it",
        ),
        (
            Quirk::Fails("cuMemAlloc", cuda::OUT_OF_MEMORY),
            "CUDA has no memory for 512MiB",
        ),
    ] {
        let mut host = with_quirk(1, quirk);
        assert_fails(&mut selftest_with_hard_limits(&mut host), "hard-limit", why);
    }
}

#[test]
#[ignore = "needs Python 3.6"]
fn the_framework_step_fails_where_the_limit_is_ignored_or_too_small() {
    let host = Host::with_cuda(1);
    let python = || with_stand_in_cupy(&host, selftest(&host));
    let found = findings(&mut python());
    assert_eq!(
        step(&found, "cupy"),
        "passed: it ran out of memory at 1GiB, and its limit is 1GiB of a share of 2GiB"
    );
    assert_eq!(step(&found, "jax"), "skipped: it is not installed");
    assert_fails(
        python().env("FAULT", "ignores"),
        "cupy",
        "it allocated 2GiB, though its limit is 1GiB",
    );
    assert_fails(
        python().env("FAULT", "halves"),
        "cupy",
        "it ran out of memory at 512MiB",
    );
    assert_fails(python().words("-- python3 -S"), "cupy", "it allocated 2GiB");
    assert_fails(
        python().env("FAULT", "cpu"),
        "cupy",
        "it allocated 1GiB, but the GPU shows only 530MiB",
    );
    assert_fails(python().words("-- pyhton"), "cupy", "cannot run pyhton");
}

#[test]
#[ignore = "needs TensorFlow, JAX and PyTorch"]
fn real_frameworks_without_cuda_are_skipped() {
    let host = Host::with_cuda(1);
    for (environment, frameworks) in [
        ("tensorflow", ["tensorflow", "jax"].as_slice()),
        ("pytorch", &["torch"]),
    ] {
        let found = findings(
            selftest(&host)
                .arg("--")
                .arg(tool(environment).join("bin/python")),
        );
        for framework in frameworks {
            assert_eq!(step(&found, framework), "skipped: it is built without CUDA");
        }
    }
}

#[test]
#[ignore = "needs NVIDIA's PTX assembler"]
fn nvidias_assembler_accepts_the_kernels() {
    let assembler = tool("ptxas/lib/python3.12/site-packages/nvidia/cuda_nvcc/bin/ptxas");
    for gpu in ["sm_50", "sm_90", "sm_120"] {
        for kernel in ["squares", "spin"] {
            Command::new(&assembler)
                .args(["-Werror", "-o", "/dev/null", "-arch", gpu])
                .arg(repo(&format!("src/selftest/probe/{kernel}.ptx")))
                .ok();
        }
    }
}

#[test]
#[ignore = "needs root and Debian's NVIDIA packages, unpacked"]
fn the_real_libcuda_starts_on_what_an_ordinary_user_mounts() {
    isolated(|| {
        let host = Host::installed(1);
        let real = tool(&format!(
            "nvidia/usr/lib/{TRIPLET}/nvidia/current/libcuda.so.1"
        ));
        fs::copy(
            &real,
            host.nvml_folder.join(format!("libcuda.so.{VERSION}")),
        )
        .unwrap();
        host.open_ledger_to_all();
        // With no kernel module it loads, starts, and finds no device. As root it would make nodes in /dev.
        let mut selftest = as_user(&add_user("ann"), "/usr/bin/tfgpu");
        assert_fails(
            selftest.words("selftest --json -- false"),
            "container",
            "cuInit failed with error",
        );

        let exports = command("nm -D --defined-only").arg(real).ok();
        let source = ["mod", "kinds", "lookup"]
            .map(|file| read(repo(&format!("src/selftest/probe/cuda/{file}.rs"))))
            .concat();
        let words = source.split(|c: char| !c.is_alphanumeric() && c != '_');
        let calls: Vec<&str> = words
            .filter(|word| word.starts_with("cu") && word.contains(char::is_uppercase))
            .collect();
        assert!(
            calls.len() > 10
                && calls
                    .iter()
                    .all(|call| exports.contains(&format!(" {call}\n"))),
            "{calls:?}"
        );
    });
}

#[test]
#[ignore = "needs root and Python 3.6"]
fn the_hardware_tests_run_from_one_folder_with_no_rust() {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("hardware");
    if !is_isolated() {
        Command::new(repo("tests/hardware/build")).arg(&folder).ok();
    }
    isolated(|| {
        let host = Host::with_cuda(2);
        command("cp -r")
            .arg(&folder)
            .arg(repo("tests/python/stand-in"))
            .arg(host.path(""))
            .ok();
        let path = format!("{}:/usr/bin:/bin", tool("python36/bin").display());
        command("mount -t tmpfs none").arg(repo("")).ok();

        let mut run = Command::new(host.path("hardware/run"));
        run.env_clear()
            .env("PATH", path)
            .env("TFGPU_TEST_DRIVER_ROOT", host.path("driver"));
        run.env("PYTHONPATH", host.path("stand-in"))
            .env("LD_LIBRARY_PATH", &host.nvml_folder);
        // These need the real CUDA runtime, which does not run on the stand-in.
        run.words("--skip nvcc --skip pytorch --skip jax");
        assert_has(&run.current_dir("/").ok(), "test result: ok. 6 passed");
    });
}
