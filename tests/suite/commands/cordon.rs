//! `tfgpu cordon` and `tfgpu uncordon`.

use crate::support::*;

#[test]
fn a_refusal_gives_the_cordons_reason() {
    let host = Host::new(3);
    host.tfgpu("cordon 0,1 --reason ECC").ok();
    assert_has(
        &host.ask("count=2").exits(exit::NO_ROOM),
        "GPU 0-1  cordoned  ECC",
    );
}

#[test]
fn a_cordon_follows_its_gpu_across_reboots() {
    let mut host = Host::new(3);
    host.tfgpu("cordon 0,1 --reason ECC").ok();
    host.tfgpu("run true").ok();

    std::fs::remove_dir_all(host.path("state")).unwrap();
    host.change(|scenario| scenario.cards.reverse());
    assert_eq!(host.chosen("fraction=0.1"), [0]);
    host.tfgpu("uncordon gpu-A00").ok();
    assert_eq!(host.gpu_states(), ["ready", "cordoned", "ready"]);
}

#[test]
fn uncordoning_one_gpu_after_all_leaves_the_others_cordoned() {
    let host = Host::new(3);
    host.tfgpu("cordon --all").ok();
    assert_eq!(host.gpu_states(), ["cordoned"; 3]);
    host.tfgpu("uncordon 1").ok();
    assert_eq!(host.gpu_states(), ["cordoned", "ready", "cordoned"]);
    host.tfgpu("uncordon --all").ok();
    assert_eq!(host.gpu_states(), ["ready"; 3]);
}

#[test]
fn a_word_that_names_no_single_gpu_is_refused() {
    let host = Host::new(3);
    for (words, why) in [
        ("cordon 7", "no GPU here"),
        ("cordon GPU-a0", "several GPUs"),
        ("cordon ../x", "not a GPU's index"),
        ("cordon", "<GPU>"),
    ] {
        assert_has(&host.tfgpu(words).run().exits(exit::INVALID), why);
    }
}

#[test]
fn a_cordon_on_all_stays_while_a_gpu_does_not_tell_its_uuid() {
    let mut host = Host::new(3);
    host.tfgpu("cordon --all").ok();
    host.quirk(2, Quirk::Fails("Handle", nvml::GPU_IS_LOST));
    host.change(|scenario| scenario.cards[2].uuid_cached = false);
    let refusal = host.tfgpu("uncordon 0").run().exits(exit::HOST_FAULT);
    assert_has(&refusal, "GPU 2 does not report its UUID");
}

#[test]
fn a_gpu_is_cordoned_by_its_uuid_while_the_driver_is_broken() {
    let mut host = Host::new(3);
    host.change(|scenario| scenario.cards[2].uuid_cached = false);
    host.driver_quirk(Quirk::Fails("Init", nvml::UNKNOWN));
    host.tfgpu("cordon").arg(host.uuid(0)).ok();
    let cordon = read(host.path("data/cordons").join(host.uuid(0)));
    assert_eq!(json(&cordon), json(r#"{"version": 1, "reason": ""}"#));
}
