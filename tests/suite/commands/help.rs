//! The short flags, and the commands that `--help` leaves out.

use crate::support::*;

#[test]
fn m_is_short_for_memory() {
    let host = Host::new(1);
    let job = host.tfgpu("run -m 8GiB printenv TFGPU_MEMORY_MIB").ok();
    assert_eq!(job, "8192\n");
    assert_has(&host.tfgpu("explain -m 8GiB").ok(), "would get 8GiB");
}

#[test]
fn d_is_short_for_detach() {
    let host = Host::new(1);
    let id = host.tfgpu("run -d -m 8GiB echo hello").ok();
    assert_has(&host.tfgpu("logs --follow").arg(id.trim()).ok(), "hello\n");
}

#[test]
fn a_command_keeps_its_own_short_flags() {
    let host = Host::new(1);
    for run in ["run -m 8GiB --", "run -m 8GiB", "run"] {
        for arguments in ["-m x", "-d", "-d -m 1G -- --memory 2G", "train.py -dm x"] {
            let said = host.tfgpu(&format!("{run} echo {arguments}")).ok();
            assert_eq!(said, format!("{arguments}\n"), "{run}");
        }
    }
}

#[test]
fn the_man_pages_cover_every_group_of_commands() {
    let host = Host::new(1);
    host.tfgpu("manual").arg(host.path("man")).ok();
    let overview = read(host.path("man/tfgpu.1"));
    for name in ["run", "install", "hook"] {
        assert_has(&overview, &format!("tfgpu\\-{name}(1)"));
        assert!(host.path(&format!("man/tfgpu-{name}.1")).exists(), "{name}");
    }
}
