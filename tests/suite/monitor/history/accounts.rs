//! Whose history it is, when accounts come and go.

use crate::support::engines::*;
use crate::support::*;
use serde_json::Value;

fn host_with_ann() -> (Host, u32) {
    let host = Host::installed(1);
    host.tfgpu("monitor --once").ok();
    (host, add_user("ann").uid.as_raw())
}

fn run_to_its_end(host: &Host, user: &nix::unistd::User, name: &str) {
    let words = format!("run --fraction 0.25 --name {name} sleep 0.05");
    as_user(user, "/usr/bin/tfgpu").words(&words).ok();
    until("its keeper has told of it", || host.ledger_files() == 1);
    host.tfgpu("monitor --once").ok();
}

fn billed(host: &Host) -> Vec<String> {
    let usage = Value::from(host.usage(""));
    let mut names = Vec::from_iter(column(&usage, "name").into_iter().map(String::from));
    names.sort();
    names
}

fn jobs_of(host: &Host, user: &str) -> String {
    let history = json(&host.tfgpu("history --json --user").arg(user).ok());
    column(&history, "name").join(" ")
}

#[test]
#[ignore = "needs root"]
fn the_next_account_with_a_uid_gets_none_of_the_last_ones_history() {
    isolated(|| {
        let (host, uid) = host_with_ann();
        run_to_its_end(&host, &add_user("ann"), "anns");
        command("userdel --force ann").ok();
        command(&format!("useradd --uid {uid} bob")).ok();
        assert_eq!(billed(&host), ["ann"]);

        run_to_its_end(&host, &add_user("bob"), "bobs");
        assert_eq!(billed(&host), ["ann", "bob"]);
        assert_eq!(jobs_of(&host, "ann"), "anns");
        assert_eq!(jobs_of(&host, "bob"), "bobs");
        assert_eq!(jobs_of(&host, &uid.to_string()), "anns bobs");
    });
}

#[test]
#[ignore = "needs root"]
fn a_running_lease_keeps_the_name_that_it_began_with() {
    isolated(|| {
        let (host, _) = host_with_ann();
        let _job = tfgpu_as("ann", "run --name long sleep 600").start("");
        until("it runs", || host.lease_names() == ["long"]);
        host.tfgpu("monitor --once").ok();
        write(
            "/etc/passwd",
            read("/etc/passwd").replace("\nann:", "\nbob:"),
        );
        host.tfgpu("monitor --once").ok();
        assert_eq!(jobs_of(&host, "ann"), "long");
        assert_eq!(billed(&host), ["ann"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_user_whose_name_cannot_be_found_for_a_while_keeps_it() {
    isolated(|| {
        let (host, _) = host_with_ann();
        let ann = add_user("ann");
        run_to_its_end(&host, &ann, "before");
        command("userdel --force ann").ok();
        run_to_its_end(&host, &ann, "during");
        assert_eq!(jobs_of(&host, "ann"), "before during");
        assert_eq!(billed(&host), ["ann"]);
    });
}
