//! For a machine with a real GPU: `cargo test -- --ignored hardware::`.

use crate::support::driver::compile;
use crate::support::*;
use serde_json::Value;
use std::path::Path;

/// A throwaway ledger, on the machine's own driver.
fn real_host() -> Host {
    let host = Host::new(0);
    let paths =
        format!("state_dir = {:?}\ndata_dir = {:?}\nsyslog = false", host.path("state"), host.path("data"));
    write(host.config_path(), paths);
    host
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_inventory_agrees_with_nvidia_smi() {
    let status = json(&real_host().tfgpu("status --json").ok());
    let query = "--query-gpu=index,uuid,name,driver_version,memory.total,memory.reserved,memory.used";
    let listed = command("nvidia-smi --format=csv,noheader,nounits").arg(query).ok();
    assert_eq!(items(&status["gpus"]).len(), listed.lines().count());
    for (gpu, line) in items(&status["gpus"]).iter().zip(listed.lines()) {
        let fields: Vec<&str> = line.split(", ").collect();
        let number = |at: usize| fields[at].parse::<u64>().unwrap();
        let mib = |key: &str| gpu[key].as_u64().unwrap() / MIB;
        assert_eq!(gpu["index"], number(0));
        assert_eq!([&gpu["uuid"], &gpu["name"], &status["driver"]], fields[1..4]);
        assert!(mib("capacity_bytes").abs_diff(number(4) - number(5)) <= 2, "{gpu} against {line}");
        assert!(mib("used_bytes").abs_diff(number(6)) <= 256, "{gpu} against {line}");
    }
}

/// Runs `program` under a root that holds only libc and what tfgpu put into `spec`.
pub fn run_confined(spec: &Value, program: &Path) -> Outcome {
    let root = tempfile::tempdir().unwrap();
    let mut script = "set -e; mount -t tmpfs none \"$0\"; cd \"$0\"; mkdir proc sys tmp
        bind() { [ -e \".$2\" ] || if [ -d \"$1\" ]; then mkdir -p \".$2\"; else install -D /dev/null \".$2\"; fi; mount --rbind \"$1\" \".$2\"; }
        bind /proc /proc; bind /sys /sys; bind /dev/null /dev/null; bind \"$1\" /program
        libc=$(ldd \"$1\" | grep -o '/[^ ]*/libc\\.so[^ ]*'); libc=${libc%/*}
        for file in $(ldd \"$1\" | grep -o '/[^ ]*') $libc/libm.so.6 $libc/libdl.so.2 $libc/libpthread.so.0 $libc/librt.so.1; do bind $file $file; done\n"
        .to_owned();
    for mount in items(&spec["mounts"]) {
        script += &format!("bind {} {}\n", mount["source"], mount["destination"]);
    }
    for node in items(&spec["linux"]["devices"]) {
        script += &format!("mknod .{} c {} {}\n", node["path"], node["major"], node["minor"]);
    }
    let env: Vec<String> = items(&spec["process"]["env"]).iter().map(Value::to_string).collect();
    script +=
        &format!("exec env -i {} \"$(PATH=$PATH:/usr/sbin command -v chroot)\" . /program", env.join(" "));
    let flags = if nix::unistd::geteuid().is_root() { "-m" } else { "-mr" };
    command("unshare").args([flags, "sh", "-c", &script]).arg(root.path()).arg(program).run()
}

pub fn bare_spec() -> Value {
    let mut bare = spec("podman-5", "memory=1GiB");
    bare["mounts"] = Value::Array(Vec::new());
    bare
}

#[test]
#[ignore = "needs an NVIDIA GPU, and root or user namespaces"]
fn cuda_runs_with_only_the_chosen_nodes_and_libraries() {
    let host = real_host();
    let edited = json(&host.precreate(&bare_spec()).ok());
    assert_eq!(
        run_confined(&edited, &compile("cuda.c", "")).ok().trim(),
        env_of(&edited, "TFGPU_GPUS").unwrap()
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU, and a python3 with CUDA builds of PyTorch, JAX and CuPy"]
fn frameworks_fit_just_under_the_share_and_fail_just_over_it() {
    let host = real_host();
    let job = || host.tfgpu("run --fraction 0.25 --wait 1m --");
    let share: u64 = job().words("printenv TFGPU_MEMORY_MIB").ok().trim().parse().unwrap();
    for framework in ["torch", "jax", "cupy"] {
        // Under the share less the context's 512 MiB, and a little for the allocator.
        for (mib, expected) in [(share - 768, "fits"), (share + 64, "out of memory")] {
            let mut python = job();
            python.arg("python3").arg(repo("tests/python/allocate.py")).args([framework, &mib.to_string()]);
            assert_eq!(python.ok().trim(), expected, "{framework}, {mib} MiB");
        }
    }
}
