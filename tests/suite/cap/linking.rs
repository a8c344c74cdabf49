//! NVIDIA's real libraries behind ours. With no GPU they load and answer lookups, but find no device.

use crate::support::cap::*;
use crate::support::driver::{TRIPLET, VERSION, compile};
use crate::support::engines::{add_user, as_user, isolated, scratch};
use crate::support::*;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const DRIVERS: [u32; 3] = [535, 575, 595];
/// The files in which a wrapped function and any other must be found.
const OURS_THEN_NVIDIAS: &str = "libcuda.so.1 libtfgpu-cuda.so\n";

fn real_libcuda(release: u32) -> PathBuf {
    match release {
        535 => tool(&format!(
            "nvidia/usr/lib/{TRIPLET}/nvidia/current/libcuda.so.1"
        )),
        _ => tool(&format!("libcuda{release}/cuda-compat/libcuda.so.1")),
    }
}

/// A host whose libcuda is NVIDIA's own.
fn with_real(host: Host, release: u32) -> Host {
    fs::copy(
        real_libcuda(release),
        host.nvml_folder.join(format!("libcuda.so.{VERSION}")),
    )
    .unwrap();
    host.configure("enforce = 'library'");
    host
}

fn capped(host: &Host) -> Command {
    job(host, "--memory 8GiB")
}

fn shell(host: &Host, script: &str) -> Outcome {
    capped(host).args(["sh", "-c", script]).run()
}

/// In a job's shell, the directory that has the capping libraries.
const LIB: &str = "${TFGPU_CONFIG_PROTO%/*}/lib";

#[test]
#[ignore = "needs NVIDIA's libraries"]
fn every_way_of_loading_gives_our_wrappers_and_nvidias_other_functions() {
    let routes = compile("cuda/routes.c", "");
    for release in DRIVERS {
        let host = with_real(Host::new(1), release);
        let by_path = format!("{LIB}/libcuda.so.1");
        for way in [
            "libcuda.so.1",
            &by_path,
            "twice",
            "noload",
            "global",
            "deepbind",
            "namespace",
            "reopened",
        ] {
            let said = shell(&host, &format!("{} {way}", routes.display())).ok();
            assert_eq!(said, OURS_THEN_NVIDIAS, "{release} {way}");
        }
        let unversioned = capped(&host).arg(&routes).arg("libcuda.so").ok();
        assert_eq!(unversioned, "libcuda.so libtfgpu-cuda.so\n");
    }
}

#[test]
#[ignore = "needs NVIDIA's libraries"]
fn every_lookup_of_every_wrapped_name_gives_the_wrapper() {
    for release in DRIVERS {
        let host = with_real(Host::new(1), release);
        let probe = format!("{TFGPU} selftest-probe names {LIB}/../driver/libtfgpu-cuda.so");
        let said = shell(&host, &probe).ok();
        let answer = json(said.trim_start_matches("tfgpu-answer:"));
        assert!(answer["Ok"].as_u64() > Some(50), "{release}: {answer}");
    }
}

#[test]
#[ignore = "needs NVIDIA's libraries"]
fn a_program_links_with_lcuda_and_each_function_is_bound_to_its_own_library() {
    for release in DRIVERS {
        let host = with_real(Host::new(1), release);
        let program = host.path("linked");
        for flags in [
            "",
            "-no-pie",
            "-fno-plt",
            "-Wl,-z,now",
            "-Wl,--as-needed",
            "-fuse-ld=gold",
        ] {
            let source = repo("tests/cuda/linked.c");
            let build = format!("gcc {flags} -o {program:?} {source:?} -L{LIB} -lcuda");
            let outcome = shell(&host, &format!("{build} && LD_DEBUG=bindings {program:?}"));
            let bound = |name: &str| {
                let from = format!("binding file {} ", program.display());
                let mut lines = outcome.stderr.lines();
                lines
                    .find(|line| line.contains(&from) && line.contains(name))
                    .unwrap_or_default()
            };
            assert_has(bound("`cuMemAlloc_v2'"), "/lib/libcuda.so.1 ");
            assert_has(bound("`cuDriverGetVersion'"), "/libtfgpu-cuda.so ");
            let cuda = if release < 580 { 12 } else { 13 };
            // CUDA has not been started.
            assert_eq!(
                outcome.stdout,
                format!("CUDA {cuda}, error 3\n"),
                "{release} {flags}"
            );
        }
    }
}

#[test]
#[ignore = "needs NVIDIA's libraries and glibc 2.17"]
fn it_loads_on_a_glibc_as_old_as_that_of_centos_7() {
    let root = tool("glibc217/x86_64-conda-linux-gnu/sysroot");
    let old = root.join("lib64");
    let host = with_real(Host::new(1), 535);
    let program = host.path("routes");
    command("gcc -o")
        .arg(&program)
        .arg(repo("tests/cuda/routes.c"))
        .arg(format!("--sysroot={}", root.display()))
        .arg(format!("-B{}", root.join("usr/lib64").display()))
        .arg(format!("-L{}", root.join("usr/lib64").display()))
        .arg("-ldl")
        .ok();
    let loader = old.join("ld-2.17.so");
    let script = format!("{loader:?} --library-path {LIB}:{old:?} {program:?} libcuda.so.1");
    assert_eq!(shell(&host, &script).ok(), OURS_THEN_NVIDIAS);
}

fn symbols(library: &Path, which: &str) -> Vec<String> {
    let listing = command(&format!("nm -D --format=just-symbols {which}"))
        .arg(library)
        .ok();
    listing.lines().map(str::to_owned).collect()
}

/// The capping libraries that a host has written.
fn written(host: &Host) -> PathBuf {
    host.tfgpu("status").ok();
    let mut folders = fs::read_dir(host.path("data/cap")).unwrap();
    folders.next().unwrap().unwrap().path()
}

/// A name without suffixes such as `_v2` and `_ptsz`.
fn stem(name: &str) -> &str {
    name.split('_').next().unwrap()
}

/// A name that is missing could not be linked against.
#[test]
#[ignore = "needs NVIDIA's libraries"]
fn every_export_is_known_and_each_that_could_allocate_is_wrapped_or_explained() {
    let list = read(repo("hooks/cap/cuda/names.txt"));
    let ours = symbols(
        &written(&capping_host(1)).join("libcuda.so.1"),
        "--defined-only",
    );
    let is_listed = |name: &str| {
        list.lines()
            .any(|line| line.split(' ').next() == Some(name))
    };
    let wrappers: Vec<&String> = ours.iter().filter(|name| !is_listed(name)).collect();
    for release in DRIVERS {
        let mut names = symbols(&real_libcuda(release), "--defined-only");
        names.retain(|name| name.starts_with("cu") && !name.starts_with("cudbg"));
        assert!(names.len() > 500);
        for name in names {
            assert!(
                ours.contains(&name),
                "{name} of {release} is not in names.txt"
            );
            let is_unexplained = list.lines().any(|line| line == name);
            let is_form_of_a_wrapper = wrappers.iter().any(|wrapper| stem(wrapper) == stem(&name));
            let could_allocate =
                name.contains("Alloc") || name.contains("Create") || is_form_of_a_wrapper;
            assert!(
                !(could_allocate && is_unexplained),
                "{name} needs a wrapper or a reason"
            );
        }
    }
}

/// A version would tie them to the builder's glibc, and another export could replace a program's own.
#[test]
fn the_libraries_need_no_version_of_glibc_and_export_only_nvidias_names() {
    let host = capping_host(1);
    let folder = written(&host);
    for (library, start) in [
        ("libcuda.so.1", "cu"),
        ("libnvidia-ml.so.1", "nvml"),
        ("libtfgpu-tripwire.so", "InitializeInjection"),
    ] {
        let imports = symbols(&folder.join(library), "--undefined-only");
        assert!(
            imports.contains(&"malloc".into()) && !imports.concat().contains('@'),
            "{imports:?}"
        );
        for export in symbols(&folder.join(library), "--defined-only") {
            assert!(
                export.starts_with(start) || ["tfgpuCap", "tfgpuAdopt"].contains(&&*export),
                "{export}"
            );
        }
    }
}

/// A job of an ordinary user, since as root the real `cuInit` would make nodes in `/dev`.
fn as_ann(host: &Host, flags: &str) -> Command {
    host.open_ledger_to_all();
    host.tfgpu("status").ok();
    let mut command = as_user(&add_user("ann"), "/usr/bin/tfgpu");
    command.env("LD_LIBRARY_PATH", &host.nvml_folder);
    command.words(&format!("run --memory 8GiB {flags} --"));
    command
}

/// Builds `tests/cuda/runtime.c` where any user can run it.
fn with_runtime(release: u32, is_static: bool) -> PathBuf {
    let shared = real_runtime(release);
    let program = scratch(&format!("runtime-{release}-{is_static}"));
    let mut build = command("gcc -o");
    build.arg(&program).arg(repo("tests/cuda/runtime.c"));
    if is_static {
        build.arg(static_runtime(release));
    } else {
        build
            .arg(&shared)
            .arg(format!("-Wl,-rpath,{}", shared.parent().unwrap().display()));
    }
    build.words("-ldl -lpthread -lrt").ok();
    program
}

fn static_runtime(release: u32) -> PathBuf {
    tool(&format!(
        "cudart{release}-static/targets/x86_64-linux/lib/libcudart_static.a"
    ))
}

#[test]
#[ignore = "needs root and NVIDIA's libraries"]
fn the_real_runtimes_take_our_wrappers_and_end_as_they_do_without_them() {
    isolated(|| {
        for (driver, runtime) in [(535, 12), (575, 12), (595, 12), (595, 13)] {
            let host = with_real(Host::installed(1), driver);
            for is_static in [false, true] {
                let program = with_runtime(runtime, is_static);
                let plain = as_ann(&host, "--cap false").arg(&program).ok();
                let capped = as_ann(&host, "").arg(&program).run();
                assert_eq!(capped.stderr, "");
                let error = plain.lines().next().unwrap();
                assert_eq!(
                    capped.ok(),
                    format!("{error}\npublic: yes, private: no\n"),
                    "{driver} {runtime} {is_static}"
                );
            }
        }
    });
}

/// With no GPU, the real `cuInit` fails after the lease has been granted.
#[test]
#[ignore = "needs root and NVIDIA's libraries"]
fn the_real_runtimes_get_a_lease_through_a_sessions_library_unless_the_driver_has_changed() {
    isolated(|| {
        for (driver, runtime, is_static) in [(535, 12, true), (575, 12, false), (595, 13, true)] {
            let mut host = with_real(Host::installed(1), driver);
            let program = with_runtime(runtime, is_static);
            let plain = as_ann(&host, "--cap false").arg(&program).ok();
            let error = plain.lines().next().unwrap();
            host.tfgpu("selftest --renew").ok();
            let mut bare = as_user(&add_user("ann"), &program);
            bare.env("LD_LIBRARY_PATH", host.path("data/session/lib"));
            let log = syslog_during(&host, || {
                assert_eq!(bare.ok(), format!("{error}\npublic: yes, private: no\n"))
            });
            assert_has(&log, "granted lease");

            host.upgrade_driver("590.48.01");
            assert_eq!(bare.ok(), format!("{error}\npublic: no, private: yes\n"));
        }
    });
}

#[test]
#[ignore = "needs root and NVIDIA's libraries"]
fn a_real_libcuda_that_gets_in_first_sets_off_the_tripwire() {
    isolated(|| {
        let host = with_real(Host::installed(1), 535);
        fs::copy(client(), scratch("client")).unwrap();
        for release in DRIVERS {
            let own = real_libcuda(release).with_file_name("");
            let mut job = as_ann(&host, "");
            job.arg("env")
                .arg(format!("LD_LIBRARY_PATH={}", own.display()));
            let said = job.arg(scratch("client")).arg("gpu=0").run().fails();
            assert_has(&said, "another libcuda than tfgpu's");
        }
    });
}

/// With no kernel module, the real NVML says that the driver is not loaded.
#[test]
#[ignore = "needs root and NVIDIA's libraries"]
fn the_real_nvidia_smi_reaches_the_real_nvml_through_ours() {
    isolated(|| {
        let host = with_real(Host::installed(1), 535);
        let nvml = real_libcuda(535).with_file_name("libnvidia-ml.so.1");
        let smi = tool("nvidia/usr/lib/nvidia/current/nvidia-smi");
        let script =
            format!("ln -sf {nvml:?} {LIB}/../driver/libtfgpu-nvml.so && LD_DEBUG=files {smi:?}");
        let outcome = as_ann(&host, "").args(["sh", "-c", &script]).run();
        assert_has(&outcome.stderr, ".files/lib/libnvidia-ml.so.1");
        assert_has(
            &outcome.stdout,
            "couldn't communicate with the NVIDIA driver",
        );
    });
}
