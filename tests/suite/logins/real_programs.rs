//! Real frameworks, notebooks and monitors in a session.

use crate::support::cap::*;
use crate::support::engines::{add_user, isolated, rootfs, scratch};
use crate::support::*;
use std::os::unix::process::CommandExt;
use std::process::Command;

fn python(host: &Host, tools: &str, words: &str) -> Command {
    let mut command = in_session(host, tool(tools).join("bin/python"), words);
    command
        .current_dir(repo("tests/python"))
        .env("TFGPU", TFGPU)
        .env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

fn assert_two_ranks_share_one_lease(host: &Host, words: &str, name: &str) {
    let said = python(host, "launchers", words)
        .env("TFGPU_REQUEST", "count=2")
        .env("GLOO_SOCKET_IFNAME", "lo")
        .ok();
    let seen = format!("sees [{:.8} {:.8}]\n", host.uuid(2), host.uuid(3));
    let leases = format!("leases [('other', 2), ('{name}', 2)]\n");
    assert_eq!(said, seen.repeat(2) + &leases.repeat(2), "{words}");
    assert_eq!(host.lease_names(), ["other"]);
}

#[test]
#[ignore = "needs root and PyTorch"]
fn torchrun_makes_one_lease_and_forked_data_loaders_make_none() {
    isolated(|| {
        let host = session_host(6);
        let _other = host.job("--name other --devices 0,1 --count 2");
        let words = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 ranks.py";
        assert_two_ranks_share_one_lease(&host, words, "torch.distributed.run");
    });
}

#[test]
#[ignore = "needs PyTorch"]
fn the_workers_of_multiprocessing_share_one_lease_however_they_are_started() {
    let host = session_host(6);
    let _other = host.job("--name other --devices 0,1 --count 2");
    for method in ["spawn", "fork", "forkserver"] {
        assert_two_ranks_share_one_lease(&host, &format!("ranks.py {method}"), "ranks.py");
        until("the lease's files are gone", || {
            host.ledger_files() == FILES_PER_JOB
        });
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn pytorch_counts_the_same_gpus_before_and_after_cuda_starts() {
    let host = session_host(4);
    for (settings, expected) in [
        ("", "1 1 1"),
        ("TFGPU_REQUEST=count=3", "3 3 3"),
        ("CUDA_VISIBLE_DEVICES=3", "1 1 1"),
        ("CUDA_VISIBLE_DEVICES=1,2,3", "1 1 1"),
        ("CUDA_VISIBLE_DEVICES=3,1 TFGPU_REQUEST=count=2", "2 2 2"),
        (&format!("CUDA_VISIBLE_DEVICES={}", host.uuid(2)), "1 1 1"),
        ("CUDA_VISIBLE_DEVICES=", "0 0 0"),
        // With -1, PyTorch asks CUDA instead.
        ("CUDA_VISIBLE_DEVICES=3,1", "-1 1 -1"),
        ("SLURM_JOB_ID=1", "4 4 4"),
    ] {
        let variables = settings
            .split(' ')
            .filter_map(|setting| setting.split_once('='));
        let said = python(&host, "launchers", "counts.py").envs(variables).ok();
        assert_eq!(said.trim(), expected, "{settings}");
    }
}

#[test]
#[ignore = "needs root and Jupyter"]
fn of_two_kernels_only_the_one_that_uses_cuda_holds_a_lease_until_it_restarts() {
    isolated(|| {
        let host = session_host(2);
        let words = "-m jupyter_server --allow-root --ip 127.0.0.1 --port 8888 --IdentityProvider.token=test";
        let server = python(&host, "jupyter", words)
            .current_dir(scratch(""))
            .start("");
        let outcome = python(&host, "jupyter", "kernels.py 127.0.0.1:8888").run();
        assert!(
            outcome.status.success(),
            "{}{}",
            outcome.stderr,
            server.stderr()
        );
        let start = format!(
            "at first []\nsees {:.8} ['training.ipynb']\ntfgpu: no room",
            host.uuid(0)
        );
        assert!(outcome.stdout.starts_with(&start), "{}", outcome.stdout);
        assert_has(&outcome.stdout, "restart its kernel");
        assert!(
            outcome.stdout.ends_with("after a restart []\n"),
            "{}",
            outcome.stdout
        );
    });
}

#[test]
#[ignore = "needs nvitop"]
fn nvitop_shows_the_whole_host_and_takes_no_lease() {
    let host = session_host(3);
    let _all = host.job("--count 3");
    let outcome = python(&host, "jupyter", "-m nvitop --once").run();
    assert!(!outcome.stderr.contains("tfgpu: "));
    assert_eq!(
        outcome.stdout.matches("A100").count(),
        3,
        "{}",
        outcome.stdout
    );
}

#[test]
#[ignore = "needs root and Apptainer"]
fn apptainer_gets_the_hosts_driver_as_it_does_outside_a_session() {
    isolated(|| {
        let host = session_host(2);
        write(
            "/etc/ld.so.conf.d/nvidia.conf",
            host.nvml_folder.to_str().unwrap(),
        );
        command("ldconfig").ok();
        host.open_ledger_to_all();
        command("install -m 666 /dev/null")
            .arg(host.nvml_folder.join("cuda.use"))
            .ok();
        // Apptainer's binds allow no device nodes, so links stand in for the simulated ones.
        for node in std::fs::read_dir(host.path("driver/dev")).unwrap() {
            command("ln -sf /dev/null").arg(node.unwrap().path()).ok();
        }
        let image = rootfs("rootfs");
        write(
            image.join(".singularity.d/env/99-base.sh"),
            "export LD_LIBRARY_PATH=/.singularity.d/libs\n",
        );
        let mut apptainer = in_session(&host, tool("apptainer/bin/apptainer"), "exec --nv --bind");
        apptainer
            .args([&host.path(""), &image])
            .words("/bin/client list");
        let user = add_user("ann");
        apptainer
            .uid(user.uid.as_raw())
            .gid(user.gid.as_raw())
            .env("HOME", user.dir)
            .current_dir("/");
        assert_eq!(apptainer.ok(), listing(&host, &[0, 1]));
    });
}
