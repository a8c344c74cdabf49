//! The Python loader, under real interpreters and frameworks.

use super::hard_limit::Created;
use crate::support::engines::*;
use crate::support::*;
use std::process::Command;

pub fn host(gpus: u32) -> Host {
    let host = Host::new(gpus);
    host.configure("context_reserve = '0MiB'");
    host
}

pub fn python(host: &Host, request: &str, environment: &str) -> Command {
    let mut command = host.tfgpu(&format!("run {request} --"));
    command
        .arg(tool(environment).join("bin/python"))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("CONDA_PREFIX", tool(environment));
    command
}

/// Each line of `expected` is a case of `tensorflow_cases.py`, and what must reach TensorFlow in it.
#[track_caller]
fn assert_cases(mut python: Command, expected: &str) {
    let lines: Vec<&str> = expected.lines().map(str::trim).collect();
    python
        .arg(repo("tests/python/tensorflow_cases.py"))
        .args(lines.iter().map(|line| line.split(':').next().unwrap()));
    let Outcome { stdout, stderr, .. } = python.run();
    assert_eq!(stdout.lines().collect::<Vec<_>>(), lines, "{stderr}");
    assert!(!stderr.contains("tfgpu:"), "{stderr}");
}

fn tensorflow_keeps_to_its_share(environment: &str) {
    assert_cases(
        python(&host(2), "--fraction 0.25 --count 2", environment),
        "eager: 0.25 growth
         keras: 0.25 growth
         growth_on: 0.25 growth
         growth_off: 0.25 growth
         one_visible: 0.25 growth
         none_visible: no GPU
         small_logical: 0 growth [[1000, 2000], [20270]]
         oversized_logical: 0 growth [[15202, 5067], [20270]]
         session: 0.25 growth
         session_own: 0.25 growth
         session_larger: 0.25 growth
         session_smaller: 0.125 growth
         interactive: 0.25 growth
         server: 0.25 growth
         server_def: 0.25 growth
         list_local_devices: 0.25 growth",
    );
    let mut unlike = host(2);
    unlike.change(|scenario| {
        scenario.cards[0].capacity = 40_960;
        scenario.cards[1].capacity = 81_920;
    });
    assert_cases(
        python(
            &unlike,
            "--memory 10GiB --count 2 --allow-growth no",
            environment,
        ),
        "eager: 0 [[10240], [10240]]
         growth_on: 0 growth [[10240], [10240]]
         one_visible: 0.125
         session_larger: 0.125
         picked_in_code: 0.125",
    );
}

#[test]
#[ignore = "needs TensorFlow"]
fn current_tensorflow_keeps_to_its_share() {
    tensorflow_keeps_to_its_share("tensorflow");
}

#[test]
#[ignore = "needs TensorFlow 1.15"]
fn tensorflow_1_15_keeps_to_its_share() {
    tensorflow_keeps_to_its_share("tensorflow1");
}

#[test]
#[ignore = "needs root, Podman and TensorFlow"]
fn an_unmodified_keras_script_in_a_container_keeps_to_its_share() {
    isolated(|| {
        let host = Host::installed(1);
        let podman = Podman::new(4, "runc");
        host.configure("context_reserve = '0MiB'\nenforce = 'off'");
        let python = tool("tensorflow").display().to_string();
        let scripts = repo("tests/python");
        let mounts = format!(
            "-v {python}:{python}:ro -v /lib:/lib:ro -v {}:/scripts:ro",
            scripts.display()
        );
        let train = format!("{python}/bin/python /scripts/tensorflow_cases.py keras");
        for (autoload, expected) in [("true", "keras: 0.25 growth\n"), ("false", "keras: 0\n")] {
            let request =
                format!("--annotation tfgpu.fraction=0.25 --annotation tfgpu.autoload={autoload}");
            assert_eq!(
                podman
                    .shell(
                        &format!(
                            "{request} {mounts} --user 4321 -e HOME=/dev/shm -e TMPDIR=/dev/shm"
                        ),
                        &train
                    )
                    .ok(),
                expected
            );
        }
    });
}

/// What a case of `torch_case.py` says, under this release's way of setting a limit.
fn torch_case(mut python: Command, release: &str, case: &str) -> String {
    python
        .arg(repo("tests/python/torch_case.py"))
        .args([release, case])
        .run()
        .exits(exit::DONE)
}

#[test]
#[ignore = "needs PyTorch"]
fn pytorch_is_limited_on_every_gpu_once_cuda_starts() {
    assert_eq!(
        torch_case(
            python(&host(2), "--fraction 0.25 --count 2", "pytorch"),
            "2.10.0",
            "own_limits"
        ),
        "limits {0: 0.25, 1: 0.25} contexts [] current 0\nlimits {0: 0.125, 1: 0.25} contexts [] current 0\n"
    );
}

#[test]
#[ignore = "needs PyTorch"]
fn older_pytorch_gets_no_context_on_a_gpu_that_it_does_not_use() {
    for (count, case, expected) in [
        (4, "rank_2", "limits {2: 0.25} contexts [2] current 2\n"),
        (
            4,
            "tensor_on_3",
            "limits {3: 0.25} contexts [3] current 0\n",
        ),
        (1, "start", "limits {0: 0.25} contexts [0] current 0\n"),
        (
            2,
            "own_limits",
            "limits {} contexts [] current 0\nlimits {0: 0.125, 1: 0.25} contexts [0, 1] current 1\n",
        ),
    ] {
        let host = host(4);
        let python = python(
            &host,
            &format!("--fraction 0.25 --count {count}"),
            "pytorch",
        );
        assert_eq!(torch_case(python, "2.9.1+cu128", case), expected, "{case}");
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn pytorch_under_the_cap_has_only_the_limits_that_it_sets_itself() {
    let host = cap::capping_host(4);
    let capped = || {
        let mut python = cap::job(&host, "--memory 8GiB --count 4");
        python.arg(tool("pytorch/bin/python"));
        python
    };
    assert_eq!(
        torch_case(capped(), "2.10.0", "own_limits"),
        "limits {} contexts [] current 0\nlimits {0: 0.125, 1: 0.9} contexts [] current 0\n"
    );
    assert_eq!(
        torch_case(capped(), "2.9.1", "rank_2"),
        "limits {} contexts [2] current 2\n"
    );
}

fn python_in(container: &Created, host: &Host, environment: &str) -> Command {
    let mut python = container.command(host, tool(environment).join("bin/python"));
    python.env("CONDA_PREFIX", tool(environment));
    python
}

/// Any warning, followed by the fraction that JAX is given.
fn jax_fraction(mut python: Command) -> String {
    let script = "from jaxlib import xla_client as x; print(x.generate_pjrt_gpu_plugin_options()['memory_fraction'])";
    python.args(["-c", script]).run().exits(exit::DONE)
}

#[test]
#[ignore = "needs root, cgroup v2, TensorFlow, JAX, PyTorch and CuPy"]
fn a_lost_cap_is_never_the_whole_gpu() {
    isolated_on("v2", || {
        let mut host = host(2);
        host.offer_hard_limits("misc");
        let container = Created::new(&host, "fraction=0.25;count=2");
        container.bind(&host).ok();
        let python = |environment| python_in(&container, &host, environment);
        for environment in ["tensorflow", "tensorflow1"] {
            assert_cases(
                python(environment),
                "eager: 0 growth [[20270], [20270]]
                 keras: 0 growth [[20270], [20270]]
                 growth_on: 0 growth [[20270], [20270]]
                 one_visible: 0 growth [[20270]]
                 none_visible: no GPU
                 session_larger: 0 growth [[18243], [18243]]
                 list_local_devices: 0 growth [[20270], [20270]]",
            );
        }
        let script = "import cupy; print(cupy.cuda.memory._parse_limit_string()['size'] >> 20)";
        assert_eq!(
            python("pytorch")
                .env("CUPY_GPU_MEMORY_LIMIT", "50%")
                .args(["-c", script])
                .ok(),
            "10135\n"
        );
        assert_eq!(jax_fraction(python("tensorflow")), "1.0\n");

        write(host.nvml_folder.join("nvml.caps"), "");
        let torch = torch_case(python("pytorch"), "2.10.0", "start");
        let jax = jax_fraction(python("tensorflow"));
        for (said, expected) in [(jax, "\n0.25\n"), (torch, "{0: 0.25, 1: 0.25}")] {
            assert!(
                said.starts_with("tfgpu: the driver's cap on this container is gone"),
                "{said}"
            );
            assert_has(&said, expected);
        }
    });
}

#[test]
#[ignore = "needs JAX"]
fn jax_takes_the_smaller_limit() {
    let host = host(1);
    for (own, expected) in [
        ("", "0.25 False"),
        ("XLA_PYTHON_CLIENT_MEM_FRACTION='0.9'", "0.25 False"),
        ("XLA_CLIENT_MEM_FRACTION='0.9'", "0.25 False"),
        (
            "XLA_CLIENT_MEM_FRACTION='.1', XLA_PYTHON_CLIENT_PREALLOCATE='true'",
            "0.1 True",
        ),
    ] {
        let script = format!(
            "import jax, os; from jaxlib import xla_client; os.environ.update({own})\n\
             assert jax.numpy.ones(3).sum() == 3; options = xla_client.generate_pjrt_gpu_plugin_options()\n\
             print(options['memory_fraction'], options['preallocate'])"
        );
        assert_eq!(
            python(&host, "--fraction 0.25", "tensorflow")
                .args(["-c", &script])
                .ok()
                .trim(),
            expected
        );
    }
}

#[test]
#[ignore = "needs CuPy"]
fn cupy_takes_the_smaller_limit() {
    let host = host(1);
    let share = format!("{{'size': {}, 'fraction': None}}", QUARTER_MIB * MIB);
    let tenth = "{'size': None, 'fraction': 0.1}";
    let small = "{'size': 4096, 'fraction': None}";
    for (own, expected) in [
        ("", &*share),
        ("0", &share),
        ("90%", &share),
        ("10%", tenth),
        ("4096", small),
    ] {
        let script = "import cupy; print(cupy.cuda.memory._parse_limit_string())";
        let mut python = python(&host, "--fraction 0.25", "pytorch");
        assert_eq!(
            python
                .env("CUPY_GPU_MEMORY_LIMIT", own)
                .args(["-c", script])
                .ok()
                .trim(),
            expected
        );
    }
}

/// The environments with the oldest and the newest Python.
const PYTHONS: [&str; 2] = ["python36", "tensorflow"];

#[test]
#[ignore = "needs Python 3.6 and 3.12"]
fn the_images_sitecustomize_runs_and_the_loader_leaves_no_trace() {
    let host = host(1);
    let own = host.path("image");
    write(
        own.join("sitecustomize.py"),
        "import sys; sys.path.append('/added'); mine = True",
    );
    let look = "import sys, sitecustomize as s; print(s.mine, sys.path, sorted(set(sys.modules) - {'_tfgpu', '_tfgpu.numbering'}))";
    for environment in PYTHONS {
        let with_loader = python(&host, "--fraction 0.25", environment)
            .env("PYTHONPATH", &own)
            .env("CUPY_GPU_MEMORY_LIMIT", "lots")
            .args(["-c", look])
            .run();
        let bare = Command::new(tool(environment).join("bin/python"))
            .env("PYTHONPATH", &own)
            .args(["-c", look])
            .ok();
        assert_eq!(with_loader.exits(exit::DONE), bare);
    }
}

#[test]
#[ignore = "needs Python 3.6 and 3.12"]
fn a_limit_that_cannot_be_applied_costs_one_warning_and_no_import() {
    let host = host(1);
    let own = host.path("image");
    // These modules are not what they claim to be, so no limit can be applied to them.
    for module in [
        "torch.py",
        "cupy.py",
        "jaxlib/__init__.py",
        "jaxlib/xla_client.py",
    ] {
        write(own.join(module), "");
    }
    let script = "import torch, cupy, jaxlib.xla_client, os; print(os.environ['XLA_PYTHON_CLIENT_MEM_FRACTION'])";
    for environment in PYTHONS {
        let Outcome { stdout, stderr, .. } = python(&host, "--fraction 0.25", environment)
            .env("PYTHONPATH", &own)
            .env("CUPY_GPU_MEMORY_LIMIT", "lots")
            .args(["-c", script])
            .run();
        assert_eq!(stdout, "0.25\n", "{stderr}");
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
        assert_has(
            &stderr,
            "tfgpu: cannot limit PyTorch's GPU memory (AttributeError",
        );
    }
}

#[test]
#[ignore = "needs Python 3.6 and 3.12"]
fn the_loader_is_silent_in_a_program_with_no_framework() {
    let host = host(1);
    for environment in PYTHONS {
        let outcome = python(&host, "--fraction 0.25", environment)
            .env_remove("PYTHONPATH")
            .args(["-c", "pass"])
            .run();
        assert_eq!(outcome.exits(exit::DONE), "");
    }
}

#[test]
#[ignore = "needs TensorFlow, JAX and CuPy"]
fn frameworks_can_follow_a_growing_share_to_its_ceiling() {
    let host = cap::capping_host(1);
    let growing = |environment| {
        let mut python = python(&host, "--memory 8GiB --up-to 40GiB", environment);
        python.env("LD_LIBRARY_PATH", &host.nvml_folder);
        python
    };
    assert_cases(growing("tensorflow"), "eager: 0 growth [[39936]]");
    let jax = "import jax; from jaxlib import xla_client; options = xla_client.generate_pjrt_gpu_plugin_options()\n\
               print(options['memory_fraction'], options['preallocate'])";
    assert_eq!(
        growing("tensorflow").args(["-c", jax]).ok(),
        "0.975 False\n"
    );
    let cupy = "import cupy; print(cupy.cuda.memory._parse_limit_string()['size'] >> 20)";
    assert_eq!(growing("pytorch").args(["-c", cupy]).ok(), "39936\n");
}

#[test]
#[ignore = "needs Python 3.6"]
fn past_the_library_a_framework_gets_only_the_floor() {
    let host = cap::capping_host(1);
    let mut job = cap::job(&host, "--memory 8GiB --up-to 40GiB");
    job.arg("env")
        .arg(format!("LD_LIBRARY_PATH={}", host.nvml_folder.display()));
    job.arg(tool("python36/bin/python3"));
    let script = "from _tfgpu import share; print(share.tightest().usable >> 20)";
    assert_eq!(job.args(["-c", script]).ok(), "7168\n");
}
