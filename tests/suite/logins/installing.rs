//! `install logins` and `uninstall logins`, under a directory. `servers::logins` runs them on a booted server.

use crate::support::*;

const PAM: &str = "auth required pam_unix.so\r\nsession required pam_env.so";
const PROFILE: &str = "root/etc/profile.d/tfgpu-logins.sh";

fn change(host: &Host, words: &str) -> Outcome {
    host.tfgpu(words).arg("--root").arg(host.path("root")).run()
}

fn server() -> Host {
    let host = Host::new(1);
    write(host.path("root/etc/pam.d/sshd"), PAM);
    host
}

#[test]
fn logins_are_installed_only_by_name_and_removed_with_everything_else() {
    let host = server();
    change(&host, "install").ok();
    assert_has(
        &change(&host, "install logins --dry-run").ok(),
        "+session optional pam_env.so",
    );
    assert!(!host.path(PROFILE).exists());
    for undoing in ["uninstall logins", "uninstall"] {
        change(&host, "install logins").ok();
        assert_has(&change(&host, "install logins").ok(), "Nothing to change");
        change(&host, "uninstall docker").ok();
        assert!(host.path(PROFILE).exists());
        assert_eq!(change(&host, undoing).ok().matches("logins").count(), 3);
        assert_eq!(read(host.path("root/etc/pam.d/sshd")), format!("{PAM}\n"));
    }
}

#[test]
fn the_profile_keeps_the_users_path_and_leaves_root_and_jobs_alone() {
    let host = server();
    change(&host, "install logins").ok();
    let ours = host.path("data/logins/lib").display().to_string();
    for (settings, expected) in [
        ("EUID=1000", ours.clone()),
        ("EUID=1000 LD_LIBRARY_PATH=/cuda", format!("{ours}:/cuda")),
        ("EUID=0", String::new()),
        ("EUID=1000 TFGPU_LEASE=ab", String::new()),
    ] {
        let script = ". $0; . $0; printenv LD_LIBRARY_PATH; true";
        let said = command(&format!("env -i {settings} dash -uc"))
            .arg(script)
            .arg(host.path(PROFILE))
            .ok();
        assert_eq!(said.trim(), expected, "{settings}");
    }
}

#[test]
fn a_data_dir_that_would_be_read_as_code_is_refused() {
    let host = server();
    write(host.config_path(), "data_dir = '/var/$(reboot):x'");
    assert_has(
        &change(&host, "install logins").exits(exit::HOST_FAULT),
        "cannot go on a library path",
    );
    assert!(!host.path(PROFILE).exists());
}
