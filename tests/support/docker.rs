//! A real Docker daemon, for an isolated test.

use super::engines::{IMAGE, image_tar};
use super::{Background, Run, command, read, repo, tool, until, write};
use std::process::Command;

/// A command with Docker's and containerd's programs first on its `PATH`.
pub fn with_docker_tools(words: &str) -> Command {
    let mut command = command(words);
    command.env(
        "PATH",
        format!(
            "{0}/sbin:{0}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            tool("docker/usr").display()
        ),
    );
    command
}

pub struct Docker(pub Background);

impl Docker {
    /// Starts the daemon with the settings in `packaging/`.
    pub fn new(flags: &str) -> Self {
        write(
            "/etc/docker/daemon.json",
            read(repo("packaging/docker/daemon.json")),
        );
        Self::as_configured(flags)
    }

    /// Starts the daemon with the settings that are in `/etc/docker`.
    pub fn as_configured(flags: &str) -> Self {
        let mut daemon =
            with_docker_tools("dockerd --bridge none --iptables=false --ip-forward=false");
        let mut docker = Self(daemon.words(flags).start(""));
        until("Docker answers", || {
            assert!(docker.0.is_running(), "{:?}", docker.0.said());
            docker.command("version").run().status.success()
        });
        docker
            .command("import --change")
            .arg(r#"CMD ["/bin/sleep", "inf"]"#)
            .arg(image_tar())
            .arg(IMAGE)
            .ok();
        docker
    }

    pub fn command(&self, words: &str) -> Command {
        let mut client = with_docker_tools("docker --host unix:///run/docker.sock");
        client.words(words);
        client
    }

    /// `docker run --rm FLAGS IMAGE sh -c SCRIPT`
    pub fn shell(&self, flags: &str, script: &str) -> Command {
        let mut command = self.command(&format!("run --rm --network none {flags} {IMAGE} sh -c"));
        command.arg(script);
        command
    }
}
