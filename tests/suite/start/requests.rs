//! Requests as people type them, and the first line of a refusal.

use crate::support::engines::*;
use crate::support::*;

fn mixed(mut host: Host) -> Host {
    let names = [
        "NVIDIA A100-SXM4-80GB",
        "NVIDIA A10",
        "NVIDIA H100 PCIe",
        "NVIDIA RTX A6000",
    ];
    host.change(|scenario| {
        for (card, name) in scenario.cards.iter_mut().zip(names) {
            card.name = name.into();
        }
    });
    host
}

#[test]
fn a_model_is_a_list_of_whole_words() {
    let cases: [(&str, &[usize]); 4] = [
        ("model=A10", &[1]),
        ("model=A100,H100;count=2", &[0, 2]),
        ("model=rtx-a6000", &[3]),
        ("model=a6000", &[3]),
    ];
    for (request, expected) in cases {
        assert_eq!(mixed(Host::new(4)).chosen(request), expected, "{request}");
    }
}

#[test]
fn a_busy_a10_does_not_make_an_a100_one() {
    let host = mixed(Host::new(4));
    host.grant("model=A10");
    host.ask("model=A10").exits(exit::NO_ROOM);
    host.ask("model=A10;devices=0").exits(exit::NO_ROOM);
}

#[test]
#[ignore = "needs root and Podman"]
fn podman_4_takes_a_list_of_models_from_tfgpu_run() {
    isolated(|| {
        let host = mixed(Host::installed(4));
        let podman = Podman::new(4, "runc");
        let engine = podman.shell("", "echo $TFGPU_GPUS");
        let mut run = host.tfgpu("run --model T4,H100 --");
        let said = run.arg(engine.get_program()).args(engine.get_args()).ok();
        assert_eq!(said.trim(), host.uuid(2));
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn a_misspelt_annotation_stops_the_start_and_is_corrected_if_anything_is_near() {
    isolated(|| {
        let _host = Host::installed(1);
        let podman = Podman::new(5, "crun");
        let run = |annotation: &str| {
            podman
                .shell(&format!("--annotation {annotation}"), "true")
                .run()
        };
        for (annotation, expected) in [
            ("tfgpu/fraction=0.25", "did you mean tfgpu.fraction?"),
            ("tfgpu.gpus=1", "did you mean tfgpu.count?"),
            ("tfgpu.gpumem=8G", "did you mean tfgpu.memory?"),
            ("tfgpu.priority=high", "tfgpu.priority: remove it"),
        ] {
            assert_has(&run(annotation).fails(), expected);
        }
        run("tfgpu-dashboard/colour=red").ok();
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn the_first_line_of_a_refusal_gives_the_real_reason() {
    isolated(|| {
        let mut host = Host::installed(2);
        host.tfgpu("cordon 1").ok();
        host.quirk(
            0,
            Quirk::GraphicsProcess {
                pid: OUTSIDER,
                mib: 970,
            },
        );
        host.change(|scenario| scenario.cards[0].ownerless = 970);
        let podman = Podman::new(5, "crun");
        let run = |request: &str| {
            podman
                .shell(&format!("--annotation tfgpu.{request}"), "true")
                .run()
        };
        for (request, reason) in [
            ("min-free=500GiB", "the largest GPU has only 79.1GiB"),
            ("devices=1", "GPU 1 is cordoned"),
            (
                "count=1",
                "970MiB of GPU 0 is in use outside tfgpu, which only tfgpu.min-free allows",
            ),
        ] {
            let said = run(request).fails();
            assert_has(
                said.lines().find(|line| line.contains("tfgpu: ")).unwrap(),
                reason,
            );
        }
        assert_has(&run("count=1").fails(), "add tfgpu.min-free=70.4GiB");
        run("min-free=70.4GiB").ok();
    });
}
