//! What the library does for the processes of a job.

use crate::support::cap::*;
use crate::support::driver::compile;
use crate::support::*;
use std::fs;

const SHARE: &str = "--memory 8GiB";
const ROOM_MIB: u64 = 8192 - CONTEXT_MIB;

/// A shell command that runs the client in another process.
fn another(steps: &str) -> String {
    format!("{} {steps}", client().display())
}

#[test]
fn an_allocation_over_the_share_is_refused_with_one_line_that_names_the_share() {
    let host = capping_host(1);
    let steps = "gpu=0 size take=6144 take=3072 take=3072 take=1518 size free take=2 size";
    let outcome = client_job(&host, SHARE, steps).run();
    assert_eq!(
        outcome.stderr,
        format!(
            "tfgpu: out of GPU memory: 3072MiB does not fit beside the 6674MiB in use, in a share of 8192MiB of {}\n",
            host.uuid(0)
        )
    );
    assert_eq!(
        outcome.ok(),
        "context: granted\ncuda: 7662 free of 8192\n6144: granted\n3072: refused\n3072: refused\n\
         1518: granted\ncuda: 0 free of 8192\n2: granted\ncuda: 1516 free of 8192\n"
    );
}

#[test]
fn the_processes_of_a_job_have_one_budget_and_each_pays_for_its_context() {
    let host = capping_host(1);
    let said = client_job(&host, SHARE, "gpu=0 take=6144")
        .arg(another("gpu=0 size take=990 take=988"))
        .words("take=1024")
        .arg(another("gpu=0"))
        .ok();
    assert_has(
        &said,
        "cuda: 988 free of 8192\n990: refused\n988: granted\n1024: granted\ncontext: refused\n",
    );
}

#[test]
fn each_gpu_has_a_budget_of_its_own_however_the_program_numbers_them() {
    let host = capping_host(2);
    let said = client_job(
        &host,
        "--memory 8GiB --count 2",
        "gpu=1 take=6144 gpu=0 size",
    )
    .arg(format!(
        "CUDA_VISIBLE_DEVICES={} {}",
        host.uuid(1),
        another("gpu=0 size")
    ))
    .ok();
    assert_has(
        &said,
        &format!("cuda: {ROOM_MIB} free of 8192\ncontext: granted\ncuda: 988 free of 8192\n"),
    );
}

#[test]
fn a_program_that_has_lost_the_jobs_numbering_and_picks_another_gpu_is_told_so_and_gets_no_more_there()
 {
    let host = capping_host(2);
    let outcome = client_job(&host, "--memory 8GiB --devices 1", "")
        .arg(format!(
            "env -u TFGPU_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES=0 {}",
            another("gpu=0 size take=8192")
        ))
        .run();
    assert_has(
        &outcome.stderr,
        &format!("uses {}, which is not in its lease", host.uuid(0)),
    );
    assert_has(&outcome.ok(), "cuda: 7424 free of 8192\n8192: refused\n");
}

#[test]
fn nvml_gives_the_share_as_the_size_of_the_leases_gpu_alone() {
    let host = capping_host(2);
    let said = client_job(&host, "--memory 8GiB --devices 0", "gpu=0 take=1024 nvml").ok();
    assert_has(
        &said,
        "nvml: 6638 free and 1554 used of 8192\nnvml: 81080 free and 0 used of 81920\n",
    );
}

#[test]
fn less_is_free_when_others_have_filled_the_gpu_and_the_drivers_refusal_costs_nothing() {
    let host = capping_host(1);
    let outsider = format!(
        "LD_LIBRARY_PATH={} {}",
        host.nvml_folder.display(),
        another("gpu=0 take=78000")
    );
    let inside = format!(
        "'LD_LIBRARY_PATH='$LD_LIBRARY_PATH' {}'",
        another("gpu=0 size take=4096 take=2000")
    );
    let said = job(&host, SHARE)
        .words("sh -c")
        .arg(format!("{outsider} {inside}"))
        .ok();
    assert_has(
        &said,
        "cuda: 2020 free of 8192\n4096: refused\n2000: granted\n",
    );
}

#[test]
fn memory_that_the_driver_takes_unasked_is_charged_before_a_refusal() {
    let host = capping_host(1);
    let said = client_job(&host, SHARE, "gpu=0 module=2000 take=8000 size").ok();
    // The stand-in's context takes 530 MiB.
    assert_has(&said, &format!("cuda: {} free", 8192 - 2000 - 530));
}

#[test]
fn a_context_keeps_its_estimate_where_nvml_cannot_measure_it() {
    let mut host = capping_host(1);
    host.driver_quirk(Quirk::Defect("unlisted"));
    assert_has(
        &client_job(&host, SHARE, "gpu=0 size").ok(),
        "cuda: 7424 free",
    );
}

#[test]
fn nvml_is_opened_before_the_first_context_is_made() {
    let mut host = capping_host(1);
    host.driver_quirk(Quirk::LogsCalls);
    let calls = host.nvml_folder.join("nvml.calls");
    client_job(&host, SHARE, "")
        .arg(format!(": >{calls:?}"))
        .words("gpu=0")
        .ok();
    let calls = host.nvml_calls().concat();
    let (before, after) = calls.split_once("cuDevicePrimaryCtxRetain").unwrap();
    assert!(
        before.contains("nvmlInit") && !after.contains("nvmlInit"),
        "{calls}"
    );
}

#[test]
fn the_library_can_be_opened_by_its_resolved_path() {
    let host = capping_host(1);
    let resolved = "$(realpath \"${TFGPU_CONFIG_PROTO%/*}/lib/libcuda.so.1\")";
    for (flags, size) in [(SHARE, "of 8192"), ("--count 1", "of 81080")] {
        let said = job(&host, flags)
            .words("sh -c")
            .arg(format!("LD_PRELOAD={resolved} {}", another("gpu=0 size")))
            .ok();
        assert_has(&said, size);
    }
}

/// cuda-gdb looks the driver's entry points up as gdb does.
#[test]
#[ignore = "needs gdb"]
fn a_debugger_finds_the_drivers_own_entry_points() {
    let said = job(&capping_host(1), SHARE)
        .words("gdb -nx -batch")
        .args(["-ex", "catch syscall exit_group", "-ex", "run"])
        .args(["-ex", "info symbol cudbgApiInit", "--args"])
        .arg(client())
        .arg("gpu=0")
        .ok();
    assert!(
        said.trim_end().ends_with("/driver/libtfgpu-cuda.so"),
        "{said}"
    );
}

#[test]
fn a_job_does_not_start_nvml_where_that_would_open_a_cordoned_gpu() {
    let mut host = capping_host(2);
    host.tfgpu("cordon 1").ok();
    host.driver_quirk(Quirk::LogsCalls);
    let calls = host.nvml_folder.join("nvml.calls");
    client_job(&host, SHARE, "")
        .arg(format!(": >{calls:?}"))
        .words("gpu=0 take=9000")
        .ok();
    let calls = host.nvml_calls().concat();
    assert!(
        calls.contains("cuInit") && !calls.contains("nvml"),
        "{calls}"
    );
}

#[test]
#[ignore = "needs root"]
fn roots_job_can_go_on_as_another_user() {
    let host = capping_host(1);
    fs::copy(client(), host.path("client")).unwrap();
    let mut job = job(&host, SHARE);
    job.words("setpriv --reuid 65534").arg(host.path("client"));
    assert_has(&job.words("gpu=0 size").ok(), " free of 8192");
}

#[test]
fn a_forked_child_cannot_give_back_its_parents_memory() {
    let host = capping_host(1);
    let said = client_job(&host, SHARE, "gpu=0 take=6144 fork")
        .arg(another("gpu=0 size"))
        .ok();
    assert_has(&said, "cuda: 988 free");
}

#[test]
fn a_program_that_closes_every_descriptor_takes_up_its_charge_again() {
    let host = capping_host(1);
    let said = client_job(&host, SHARE, "gpu=0 take=6144 close-all take=3072 take=2")
        .arg(another("gpu=0 size"))
        .ok();
    assert_has(
        &said,
        "3072: refused\n2: granted\ncontext: granted\ncuda: 986 free",
    );
}

#[test]
fn a_constructor_that_uses_cuda_does_not_deadlock_with_another_thread() {
    let said = job(&capping_host(1), SHARE)
        .arg(compile("cuda/constructor.c", "-rdynamic"))
        .arg(compile("cuda/constructor.c", "-shared -fPIC -DLIBRARY"))
        .ok();
    assert_eq!(said, "both finished\n");
}

#[test]
fn without_its_budget_a_program_is_refused_and_told_why() {
    let host = capping_host(1);
    for (damage, cause) in [
        ("rm", "cannot read"),
        ("truncate -s 40", "budget is damaged"),
    ] {
        let outcome = job(&host, SHARE)
            .words("sh -c")
            .arg(format!(
                "{damage} \"${{TFGPU_CONFIG_PROTO%/*}}/private/budget\" && {}",
                another("gpu=0")
            ))
            .run();
        assert_has(
            &outcome.stderr,
            "GPU memory is refused, because the share's budget cannot be used",
        );
        assert_has(&outcome.stderr, cause);
        assert_eq!(outcome.ok(), "context: refused\n");
    }
}

/// Runs the client with the driver's own directory first in the search path, as an image's might be.
fn with_another_libcuda(host: &Host) -> Outcome {
    job(host, SHARE)
        .arg("env")
        .arg(format!("LD_LIBRARY_PATH={}", host.nvml_folder.display()))
        .arg(client())
        .words("gpu=0 size")
        .run()
}

#[test]
fn a_program_that_loads_another_libcuda_is_warned() {
    let outcome = with_another_libcuda(&capping_host(1));
    assert_has(
        &outcome.stderr,
        "another libcuda than tfgpu's, so its share is only advisory",
    );
    assert_has(&outcome.ok(), "free of 81080");
}

#[test]
fn a_host_that_requires_a_limit_stops_such_a_program() {
    let host = Host::with_cuda(1);
    saving_selftest(&host).ok();
    host.configure("enforce = 'require'");
    assert_has(
        &with_another_libcuda(&host).fails(),
        "this host requires that a share is enforced",
    );
}

#[test]
#[ignore = "needs Python 3.6"]
fn a_framework_gets_its_advisory_limit_when_another_libcuda_is_loaded() {
    let host = capping_host(1);
    let script = "from _tfgpu import share; print(round(share.tightest().fraction, 3))";
    let fraction = |search_path: &str| {
        let mut command = job(&host, SHARE);
        command
            .arg("env")
            .words(search_path)
            .arg(tool("python36/bin/python3"));
        command.args(["-c", script]).run()
    };
    let capped = fraction("");
    assert_eq!([capped.stdout, capped.stderr], ["0.875\n", ""]);
    let bypassed = fraction(&format!("LD_LIBRARY_PATH={}", host.nvml_folder.display()));
    assert_has(
        &bypassed.stderr,
        "the framework gets an advisory limit instead of the cap",
    );
    assert_eq!(bypassed.ok(), "0.088\n");
}

#[test]
fn a_job_inside_a_job_has_only_its_own_share() {
    let host = capping_host(1);
    for (inner, size) in [
        ("--memory 16GiB", "of 16384"),
        ("--memory 16GiB --cap false", "of 81080"),
    ] {
        let outcome = job(&host, SHARE)
            .arg(TFGPU)
            .words(&format!("run {inner}"))
            .arg(client())
            .words("gpu=0 size")
            .run();
        assert_eq!(outcome.stderr, "");
        assert_has(&outcome.ok(), size);
    }
}

#[test]
#[ignore = "needs root"]
fn a_job_inside_a_container_keeps_the_containers_driver_on_its_path() {
    engines::isolated(|| {
        write("/run/tfgpu/.env.json", "{}");
        let said = Host::new(1)
            .tfgpu("run --autoload false printenv LD_LIBRARY_PATH PYTHONPATH")
            .env("TFGPU_CONFIG_PROTO", "/run/tfgpu/config.pb")
            .env("LD_LIBRARY_PATH", "/run/tfgpu/lib")
            .env("PYTHONPATH", "/run/tfgpu/python:/app")
            .ok();
        assert_eq!(said, "/run/tfgpu/lib\n/app\n");
    });
}

#[test]
fn status_and_the_metrics_call_the_limit_capped() {
    let host = capping_host(2);
    let _jobs = [
        "--devices 1",
        "--fraction 0.25",
        "--fraction 0.25 --cap false",
    ]
    .map(|flags| host.job(flags));
    assert_eq!(
        column(&host.status()["leases"], "limit"),
        ["whole", "capped", "advisory"]
    );
    assert_has(&host.tfgpu("status").ok(), " capped ");
    assert_has(&host.tfgpu("metrics").ok(), "limit=\"capped\"");
}

#[test]
fn an_ended_capped_job_leaves_no_files() {
    let host = capping_host(1);
    client_job(&host, SHARE, "gpu=0").ok();
    until("its files are gone", || host.ledger_files() == 0);
    // Its directory had links to NVIDIA's libraries, which must not have been followed.
    assert!(fs::exists(host.nvml_folder.join("libcuda.so.1")).unwrap());
}
