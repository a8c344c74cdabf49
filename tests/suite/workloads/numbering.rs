//! Whatever GPU numbers a job's programs set, they mean the job's own GPUs.

use crate::support::cap::*;
use crate::support::driver::compile;
use crate::support::engines::*;
use crate::support::*;
use std::fs;
use std::process::Command;

const SHARE_AND_WHOLE: [&str; 2] = ["--memory 8GiB", ""];
const NOT_ITS_OWN: &str = "names a GPU that this job does not have: it has 1, numbered from 0";

/// What the tests' programs print for these GPUs.
fn named(host: &Host, gpus: &[usize]) -> Vec<String> {
    Vec::from_iter(gpus.iter().map(|gpu| host.uuid(*gpu)[..8].to_owned()))
}

/// A job in which a shell runs `script`, with the client as `$0`.
fn shell(host: &Host, flags: &str, script: &str) -> Outcome {
    job(host, flags)
        .words("sh -c")
        .arg(script)
        .arg(client())
        .run()
}

fn lines(outcome: Outcome) -> Vec<String> {
    outcome.ok().lines().map(String::from).collect()
}

#[test]
fn under_the_library_a_number_from_0_and_the_hosts_number_both_mean_the_jobs_gpu() {
    let host = capping_host(4);
    for size in SHARE_AND_WHOLE {
        for setting in [
            "",
            "CUDA_VISIBLE_DEVICES=0",
            "CUDA_VISIBLE_DEVICES=2",
            "-u CUDA_VISIBLE_DEVICES",
        ] {
            let outcome = shell(
                &host,
                &format!("--devices 2 {size}"),
                &format!("env {setting} $0 list"),
            );
            assert_eq!(outcome.stderr, "");
            assert_eq!(lines(outcome), named(&host, &[2]), "{size} {setting}");
        }
    }
}

#[test]
fn ranks_get_different_gpus_whether_they_count_from_0_or_split_the_variable() {
    let host = capping_host(4);
    for numbers in ["0 1", "$(echo $CUDA_VISIBLE_DEVICES | tr , ' ')"] {
        let script = format!("for n in {numbers}; do CUDA_VISIBLE_DEVICES=$n $0 list; done");
        let outcome = shell(&host, "--count 2 --devices 1,2", &script);
        assert_eq!(lines(outcome), named(&host, &[2, 1]), "{numbers}");
    }
}

#[test]
fn a_number_that_cannot_be_the_jobs_is_an_error() {
    let host = capping_host(4);
    for size in SHARE_AND_WHOLE {
        for choice in ["1", "0,1", host.uuid(0)] {
            let script = format!("CUDA_VISIBLE_DEVICES={choice} $0 list");
            assert_has(
                &shell(&host, &format!("--devices 2 {size}"), &script).fails(),
                NOT_ITS_OWN,
            );
        }
    }
}

#[test]
fn a_programs_children_inherit_the_numbers_that_it_had() {
    let host = capping_host(4);
    let outcome = shell(
        &host,
        "--devices 2",
        "$0 list 'printenv CUDA_VISIBLE_DEVICES'",
    );
    assert_eq!(lines(outcome)[1], "2");
}

#[test]
fn a_whole_gpu_is_not_capped_and_cap_false_leaves_the_library_out() {
    let host = capping_host(2);
    let said = client_job(&host, "--devices 1", "gpu=0 take=80000 size").ok();
    assert_has(&said, "80000: granted\ncuda: 550 free of 81080");
    let path = job(&host, "--cap false")
        .words("printenv LD_LIBRARY_PATH")
        .ok();
    assert_eq!(path.trim(), host.nvml_folder.to_str().unwrap());
}

#[test]
fn work_that_has_fallen_back_to_the_cpu_gets_no_gpu_by_naming_one() {
    let host = capping_host(1);
    let _taken = host.job("");
    let outcome = shell(&host, "--fallback cpu", "CUDA_VISIBLE_DEVICES=0 $0 list");
    assert_has(&outcome.fails(), &format!("gave {}", cuda::NO_DEVICE));
}

#[test]
fn the_variable_holds_the_hosts_numbers_only_while_they_are_certain() {
    let mut host = Host::with_cuda(4);
    let variable_and_gpu = |host: &Host| {
        lines(shell(
            host,
            "--devices 2",
            "printenv CUDA_VISIBLE_DEVICES; $0 list",
        ))
    };
    let gpu = named(&host, &[2]).remove(0);
    assert_eq!(variable_and_gpu(&host), ["2", &gpu]);

    host.tfgpu("cordon 0").ok();
    assert_eq!(variable_and_gpu(&host), [host.uuid(2), &gpu]);
    host.tfgpu("uncordon 0").ok();
    host.quirk(1, Quirk::Fails("open", nvml::GPU_IS_LOST));
    assert_eq!(variable_and_gpu(&host), [host.uuid(2), &gpu]);
}

#[test]
fn nvml_lists_the_jobs_gpu_first_and_under_the_number_in_the_variable() {
    let host = capping_host(4);
    let listing = |gpus: &[usize], indices: [u32; 4]| {
        let names = named(&host, gpus).into_iter().zip(indices);
        Vec::from_iter(names.map(|(name, index)| format!("{name} is {index}")))
    };
    for size in SHARE_AND_WHOLE {
        let listed = |script| lines(shell(&host, &format!("--devices 2 {size}"), script));
        assert_eq!(listed("$0 nvml-list"), listing(&[2, 0, 2, 3], [0, 1, 0, 3]));
        // PyTorch finds no GPU if the UUID that it looks for is listed twice.
        assert_eq!(
            listed("CUDA_VISIBLE_DEVICES=$TFGPU_GPUS $0 nvml-list"),
            listing(&[2, 0, 1, 3], [0, 1, 2, 3])
        );
    }
}

/// `PATH` with the directory `bin` of the host first.
fn path_with_bin(host: &Host) -> String {
    format!("{}:/usr/bin:/bin", host.path("bin").display())
}

#[test]
#[ignore = "needs root or user namespaces"]
fn nvidia_smi_in_a_job_lists_only_its_gpus() {
    for host in [Host::with_cuda(4), capping_host(4)] {
        fs::create_dir(host.path("bin")).unwrap();
        command("cp")
            .args([compile("stand-in/smi.c", ""), host.path("bin/nvidia-smi")])
            .ok();
        let smi = |line: &str| {
            job(&host, "--devices 2")
                .words(line)
                .env("PATH", path_with_bin(&host))
                .ok()
        };
        for line in ["nvidia-smi", "sh -c nvidia-smi"] {
            let said = smi(line);
            assert!(said.starts_with(&format!("0, {}", host.uuid(2))), "{said}");
            assert_eq!(said.lines().count(), 1);
        }
        let by_path = smi(host.path("bin/nvidia-smi").to_str().unwrap());
        assert_has(&by_path, &format!("0, {}", host.uuid(0)));
    }
}

#[test]
fn nvidia_smi_takes_the_jobs_numbers() {
    let host = Host::with_cuda(4);
    write_program(host.path("bin/nvidia-smi"), "#!/bin/sh\necho \"$@\"\n");
    let mut smi = job(&host, "--devices 2");
    smi.words("nvidia-smi -l 0 -i 0 --id=2 -i 3")
        .env("PATH", path_with_bin(&host));
    assert_eq!(
        smi.ok(),
        format!("-l 0 -i {0} --id={0} -i 3\n", host.uuid(2))
    );
}

/// A job that runs a Python which can import `tests/python/gpus.py`.
fn python(host: &Host, flags: &str, environment: &str) -> Command {
    let mut command = job(host, flags);
    command
        .arg(tool(&format!("{environment}/bin/python")))
        .env("PYTHONPATH", repo("tests/python"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

fn sees(host: &Host, gpus: &[usize]) -> String {
    format!("sees [{}]\n", named(host, gpus).join(" "))
}

#[test]
#[ignore = "needs Python 3.6 and 3.12"]
fn with_no_proof_the_loader_keeps_python_and_its_children_on_the_jobs_gpu() {
    let host = Host::with_cuda(4);
    let in_child = |change| format!("run([sys.executable, '-m', 'gpus'], env={change})");
    let client = client();
    for environment in ["python36", "launchers"] {
        for size in SHARE_AND_WHOLE {
            let run = |code: &str| {
                let start =
                    "import gpus, os, sys; from subprocess import run; V = 'CUDA_VISIBLE_DEVICES'";
                let mut python = python(&host, &format!("--devices 2 {size}"), environment);
                python.args(["-c", &format!("{start}; {code}")]).run()
            };
            for code in [
                "os.environ[V] = '0'; gpus.show()",
                "os.putenv(V, '0'); gpus.show()",
                "del os.environ[V]; gpus.show()",
                &in_child("dict(os.environ, CUDA_VISIBLE_DEVICES='0')"),
                &in_child("{key: value for key, value in os.environ.items() if key != V}"),
            ] {
                assert_eq!(run(code).ok(), sees(&host, &[2]), "{code}");
            }
            let native =
                format!("os.environ[V] = '0'; run([{client:?}, 'list'], env=os.environ.copy())");
            assert_eq!(lines(run(&native)), named(&host, &[2]));
            assert_eq!(
                run("os.environ[V] = '-1'; gpus.show()").ok(),
                sees(&host, &[])
            );
            assert_has(
                &run("os.environ[V] = '1'; gpus.show()").fails(),
                NOT_ITS_OWN,
            );
            let refused = in_child("dict(os.environ, CUDA_VISIBLE_DEVICES='1'), check=True");
            assert_has(&run(&refused).fails(), NOT_ITS_OWN);
        }
    }
}

#[test]
#[ignore = "needs Python 3.6 and 3.12"]
fn a_program_that_cannot_read_uuids_can_be_given_a_number() {
    let host = Host::with_cuda(4);
    host.tfgpu("cordon 0").ok();
    for environment in ["python36", "launchers"] {
        let python = tool(&format!("{environment}/bin/python"));
        let said = job(&host, "--devices 2")
            .words("env CUDA_VISIBLE_DEVICES=0")
            .arg(python)
            .args([
                "-B",
                "-c",
                "import gpus, os; gpus.show(); print(os.environ['CUDA_VISIBLE_DEVICES'])",
            ])
            .current_dir(repo("tests/python"))
            .ok();
        assert_eq!(said, sees(&host, &[2]) + "0\n");
    }
}

#[test]
#[ignore = "needs Python 3.6"]
fn the_loader_reads_a_choice_as_the_library_does() {
    const CODE: &str = "import numbering, sys
try: print(','.join(numbering.UUIDS[at] for at in numbering.positions(sys.argv[1])))
except ValueError: print('refused')";
    for line in read(repo("tests/fixtures/numbering.txt")).lines().skip(1) {
        let fields: Vec<&str> = line.split('|').collect();
        let said = Command::new(tool("python36/bin/python"))
            .args(["-B", "-c", CODE, fields[2]])
            .current_dir(repo("hooks/python/_tfgpu"))
            .envs([
                ("TFGPU_GPUS", fields[0]),
                ("TFGPU_VISIBLE_DEVICES", fields[1]),
            ])
            .ok();
        assert_eq!(said.trim_end(), fields[3], "{line}");
    }
}

#[test]
#[ignore = "needs PyTorch and pynvml"]
fn pynvml_finds_the_jobs_gpu_first_and_pytorch_counts_it() {
    const CODE: &str = "import os, pynvml, torch
pynvml.nvmlInit()
for index in 0, torch.cuda._get_nvml_device_index(0):
    print(pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index)))
print(torch.cuda._device_count_nvml())
os.environ['CUDA_VISIBLE_DEVICES'] = os.environ['TFGPU_GPUS']
print(torch.cuda._device_count_nvml())";
    for (host, flags) in [
        (Host::with_cuda(4), ""),
        (capping_host(4), "--autoload false"),
    ] {
        let mut python = python(&host, &format!("--devices 2 {flags}"), "launchers");
        let said = python.args(["-c", CODE]).ok();
        assert_eq!(said, format!("{0}\n{0}\n1\n1\n", host.uuid(2)));
    }
}

/// What each rank of a real launcher sees, for a job with these flags.
fn launched(host: &Host, flags: &str, launcher: &str) -> Vec<String> {
    let mut command = python(host, flags, "launchers");
    command
        .arg(repo("tests/python/launch.py"))
        .words(launcher)
        .arg(repo("tests/python/gpus.py"));
    command
        .env("DS_ACCELERATOR", "cuda")
        .env("HOME", host.path("home"));
    let said = command.current_dir(host.path("")).ok();
    let ranks = said
        .split_inclusive('\n')
        .filter(|line| line.starts_with("sees"));
    ranks.map(String::from).collect()
}

const DEEPSPEED: &str = "deepspeed.launcher.runner";

fn launchers_stay_on_the_jobs_gpus(host: &Host) {
    for (flags, launcher) in [
        (
            "--memory 8GiB",
            &format!("{DEEPSPEED} --num_gpus 1") as &str,
        ),
        ("", DEEPSPEED),
        (
            "--memory 8GiB",
            "accelerate.commands.launch --gpu_ids 0 --num_processes 1",
        ),
    ] {
        let ranks = launched(host, &format!("--devices 2 {flags}"), launcher);
        assert_eq!(ranks, [sees(host, &[2])], "{launcher}");
    }
    // With a cordon, the variable holds UUIDs.
    host.tfgpu("cordon 0").ok();
    let ranks = launched(host, "--count 2 --devices 1,3", DEEPSPEED);
    assert_eq!(ranks, [sees(host, &[3, 1]), sees(host, &[3, 1])]);
}

#[test]
#[ignore = "needs DeepSpeed and accelerate"]
fn deepspeed_and_accelerate_stay_on_the_jobs_gpus_with_a_proof() {
    let host = Host::with_cuda(4);
    saving_selftest(&host).ok();
    launchers_stay_on_the_jobs_gpus(&host);
}

#[test]
#[ignore = "needs DeepSpeed and accelerate"]
fn deepspeed_and_accelerate_stay_on_the_jobs_gpus_with_no_proof() {
    launchers_stay_on_the_jobs_gpus(&Host::with_cuda(4));
}

#[test]
#[ignore = "needs root and Podman"]
fn a_capped_container_that_can_open_every_gpu_stays_on_its_own_too() {
    isolated(|| {
        let host = Host::installed(2).playing_cuda();
        host.configure("enforce = 'library'");
        let flags = format!(
            "--privileged -v {0}:{0} --annotation tfgpu.memory=8GiB --annotation tfgpu.devices=1",
            host.path("driver/dev").display()
        );
        let mut run = Podman::new(4, "runc").shell(&flags, "CUDA_VISIBLE_DEVICES=0 client list");
        assert_eq!(lines(run.run()), named(&host, &[1]));
    });
}
