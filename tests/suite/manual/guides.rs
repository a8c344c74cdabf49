//! The commands of the two guides, typed in order.

use crate::support::engines::isolated_on;
use crate::support::lab::{ADMIN, COLLEAGUE, Lab, RESEARCHER};
use crate::support::manual::{Block, blocks};
use crate::support::*;

/// `packages::build` runs this, before the test loses its network.
const BUILD: &str = "packaging/build\n";

/// The guide for admins, in two parts: up to the point where the server is shared, and the rest.
fn admins_guide() -> (Vec<Block>, Vec<Block>) {
    let mut set_up = blocks("admins.md");
    let build = set_up.iter().position(|block| block.text == BUILD).unwrap();
    set_up.remove(build);
    let daily = set_up
        .iter()
        .position(|block| block.section == "Run the server");
    let rest = set_up.split_off(daily.unwrap());
    (set_up, rest)
}

/// The work that both guides find on the server.
fn start_colleagues_jobs(lab: &Lab) {
    for flags in ["--name ddp", "--name eval --memory 40GiB"] {
        let job = format!("tfgpu run --detach {flags} -- python train.py --forever");
        lab.shell(COLLEAGUE, &job).ok();
    }
    lab.read_on();
}

#[test]
#[ignore = "needs root, systemd, Docker and Podman"]
fn an_admin_and_a_researcher_can_follow_their_guides() {
    packages::build();
    isolated_on("v2", || {
        let lab = Lab::new();
        let mut dockers_settings = json(&read("/etc/docker/daemon.json"));
        let (set_up, rest) = admins_guide();

        lab.follow(ADMIN, &set_up);
        start_colleagues_jobs(&lab);
        lab.follow(RESEARCHER, &blocks("researchers.md"));
        let status = json(&lab.shell(RESEARCHER, "tfgpu status --json").ok());
        assert_eq!(column(&status["leases"], "name"), ["ddp", "eval"]);
        assert!(items(&status["waiters"]).is_empty());

        lab.follow(ADMIN, &rest);
        dockers_settings["runtimes"]["tfgpu"]["path"] = "runc".into();
        assert_eq!(json(&read("/etc/docker/daemon.json")), dockers_settings);
        lab.shell(ADMIN, "command -v tfgpu").fails();
    });
}
