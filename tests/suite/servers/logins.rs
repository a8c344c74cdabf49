//! `tfgpu install logins` on a server with a real sshd, and Debian's own PAM settings for it.

use crate::support::cap::listing;
use crate::support::engines::*;
use crate::support::lab::{ADMIN, COLLEAGUE, GUIDES_IMAGE, Lab, RESEARCHER};
use crate::support::*;
use std::process::Command;

const KEY: &str = "/opt/test/key";
const LIBRARIES: &str = "/var/lib/tfgpu/logins/lib";
/// Her shell reads no file at all before it runs a command.
const WITH_DASH: &str = "dora";
const OVER_QUOTA: &str = "eve";

fn server() -> Lab {
    let lab = Lab::with_gpus(3);
    systemd::install_tool("sshd");
    std::fs::copy(tool("sshd/etc/pam.d/sshd"), "/etc/pam.d/sshd").unwrap();
    command("ssh-keygen -q -t ed25519 -f")
        .args([KEY, "-N", ""])
        .ok();
    write(
        "/etc/ssh/sshd_config",
        format!(
            "ListenAddress 127.0.0.1\nHostKey {KEY}\nAuthorizedKeysFile {KEY}.pub\nStrictModes no\nUsePAM yes\n"
        ),
    );
    command("useradd --system --non-unique --uid 990 sshd").run();
    for (name, shell) in [(WITH_DASH, "dash"), (OVER_QUOTA, "bash")] {
        command(&format!(
            "useradd --create-home --base-dir /opt/test --shell /bin/{shell} {name}"
        ))
        .ok();
    }
    command("usermod --shell /bin/bash").arg(RESEARCHER).ok();
    // This sandbox lets no session set its login UID or raise a limit, and has no logind.
    command(
        "sed -i -E /pam_(loginuid|limits|systemd|motd)/d /etc/pam.d/sshd /etc/pam.d/common-session",
    )
    .ok();
    lab.booted
        .run("systemd-run --service-type=notify -p RuntimeDirectory=sshd /usr/sbin/sshd -D")
        .ok();
    // The unit that would remove it is not part of this boot.
    lab.booted.run("rm -f /run/nologin").ok();
    ssh(WITH_DASH, "true").ok();
    lab.shell(ADMIN, "sudo apt install -y ./target/packages/tfgpu_*.deb")
        .ok();
    let said = lab
        .shell(ADMIN, "sudo tfgpu install && sudo tfgpu install logins")
        .ok();
    assert_has(&said, "users' CUDA programs take leases by themselves");
    lab
}

/// With no words, it gives a login shell.
fn ssh(user: &str, words: &str) -> Command {
    let options = "-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error";
    command(&format!(
        "ssh -T {options} -i {KEY} {user}@127.0.0.1 {words}"
    ))
}

fn leases(lab: &Lab) -> Vec<serde_json::Value> {
    items(&json(&lab.booted.run("tfgpu status --json").ok())["leases"]).to_vec()
}

fn assert_three_users_get_three_gpus(lab: &Lab) {
    let users = [RESEARCHER, COLLEAGUE, WITH_DASH];
    let programs = users.map(|user| {
        let mut ssh = ssh(
            user,
            "client list gpu=0 take=20000 'until [ -e /opt/test/done ]; do sleep .1; done'",
        );
        ssh.start("")
    });
    until("all have allocated", || {
        programs
            .iter()
            .all(|program| program.stdout().contains("20000: granted"))
    });
    let mut seen = programs
        .each_ref()
        .map(|program| program.stdout()[..9].to_owned());
    seen.sort();
    let mut expected = [0, 1, 2].map(|gpu| listing(&lab.host, &[gpu]));
    expected.sort();
    assert_eq!(seen, expected);
    let status = lab.booted.run("tfgpu status").ok();
    for user in users {
        assert!(
            status
                .lines()
                .any(|line| line.contains(&format!("{user:.8}")) && line.contains("client")),
            "{status}"
        );
    }

    let refusal = ssh(OVER_QUOTA, "client list").run().fails();
    for part in ["no room in eve's quota of 0.01 GPUs", "NO GPU", "gave 100"] {
        assert_has(&refusal, part);
    }
    write("/opt/test/done", "");
    for program in programs {
        program.finish().ok();
    }
    assert_eq!(leases(lab).len(), 0);
}

fn assert_others_are_left_alone(lab: &Lab) {
    let all = listing(&lab.host, &[0, 1, 2]);
    assert_eq!(ssh("root", "client list").ok(), all);
    assert_eq!(ssh("root", "").feed("client list").ok(), all);
    assert_eq!(
        lab.booted
            .run("systemd-run --quiet --pipe --uid=eve client list")
            .ok(),
        all
    );
    let flags = format!("--rm --network none --annotation tfgpu.memory=8GiB {GUIDES_IMAGE}");
    let podman = format!(
        "XDG_RUNTIME_DIR=/run/user/{} podman",
        add_user(RESEARCHER).uid
    );
    for start in [
        format!("docker run {flags}"),
        format!("{podman} run {flags}"),
        "tfgpu run --memory 8GiB".into(),
    ] {
        assert_has(
            &ssh(RESEARCHER, &format!("{start} client gpu=0 size")).ok(),
            "of 8192",
        );
    }
}

#[test]
#[ignore = "needs root, systemd, sshd, Docker and Podman"]
fn unchanged_programs_over_ssh_get_a_gpu_each_until_logins_are_uninstalled() {
    packages::build();
    isolated_on("v2", || {
        let lab = server();
        let config = read("/etc/tfgpu/config.toml");
        write(
            "/etc/tfgpu/config.toml",
            config + "quota.users.eve = 0.01\n",
        );
        assert_three_users_get_three_gpus(&lab);
        assert_others_are_left_alone(&lab);

        let one_gpu = |said: String| assert_eq!(said.lines().count(), 1, "{said}");
        one_gpu(ssh(RESEARCHER, "").feed("client list").ok());
        one_gpu(
            lab.booted
                .command(&format!("setpriv --reuid {RESEARCHER} env HOME=/ sh -lc"))
                .arg("client list")
                .ok(),
        );
        let service = format!(
            "systemd-run --quiet --pipe --uid={COLLEAGUE} -p Environment=LD_LIBRARY_PATH={LIBRARIES}"
        );
        one_gpu(lab.booted.run(&format!("{service} client list")).ok());
        write("/etc/environment", "LD_LIBRARY_PATH=/opt/cuda\n");
        assert_eq!(
            ssh(WITH_DASH, "printenv LD_LIBRARY_PATH").ok(),
            format!("{LIBRARIES}:/opt/cuda\n")
        );
        assert_has(&lab.booted.run("tfgpu doctor").stdout, "ok   logins");

        let earlier = ssh(
            WITH_DASH,
            "echo in; until [ ! -e /opt/test/done ]; do sleep .1; done; client list",
        )
        .start("");
        earlier.wait_for_output();
        lab.shell(ADMIN, "sudo tfgpu uninstall logins").ok();
        std::fs::remove_file("/opt/test/done").unwrap();
        assert_eq!(
            earlier.finish().ok(),
            format!("in\n{}", listing(&lab.host, &[0, 1, 2]))
        );
        assert_eq!(
            ssh(WITH_DASH, "printenv LD_LIBRARY_PATH").ok(),
            "/opt/cuda\n"
        );
    });
}
