//! Rootless Docker works on a copy of `/run`, in which the ledger must still be the host's.

use crate::support::docker::with_docker_tools;
use crate::support::engines::*;
use crate::support::*;
use nix::unistd::User;
use std::process::Command;

struct RootlessDocker {
    user: User,
    daemon: Background,
}

impl RootlessDocker {
    /// `prelude` is a shell command that runs in its namespaces first.
    fn start(prelude: &str) -> Self {
        let user = add_user("ann");
        let script = format!(
            "{prelude}; rm -rf /run/docker /run/containerd; exec unshare --net dockerd --bridge none --iptables=false \
             --ip-forward=false --storage-driver vfs --add-runtime tfgpu=/usr/bin/tfgpu-runtime"
        );
        let state = user.dir.join("rootlesskit");
        let mut rootlesskit = Self::command(&user, "rootlesskit --state-dir");
        rootlesskit
            .arg(state)
            .words("--copy-up=/etc --copy-up=/run sh -c");
        let mut docker = Self {
            daemon: rootlesskit.arg(script).start(""),
            user,
        };
        until("Docker answers", || {
            assert!(docker.daemon.is_running(), "{:?}", docker.daemon.said());
            docker.client("ps").run().status.success()
        });
        docker.client("import").arg(image_tar()).arg(IMAGE).ok();
        docker
    }

    fn command(user: &User, words: &str) -> Command {
        let tools = with_docker_tools("true");
        let mut command = as_user(user, "/usr/bin/env");
        command.envs(tools.get_envs().map(|(key, value)| (key, value.unwrap())));
        command.words(words);
        command
    }

    fn client(&self, words: &str) -> Command {
        let socket = format!("unix:///run/user/{}/docker.sock", self.user.uid);
        Self::command(&self.user, &format!("docker --host {socket} {words}"))
    }

    fn ask(&self) -> Outcome {
        let flags = "--network none --runtime tfgpu --annotation tfgpu.count=1 --name gpu";
        self.client(&format!("run -d {flags} {IMAGE} sleep inf"))
            .run()
    }
}

fn host() -> Host {
    let host = Host::installed(1);
    host.use_default("state_dir");
    host
}

#[test]
#[ignore = "needs root, Docker and RootlessKit"]
fn its_leases_are_in_the_hosts_ledger() {
    isolated(|| {
        let host = host();
        command("install -d -m 1777 /run/tfgpu").ok();
        let docker = RootlessDocker::start("true");
        docker.ask().ok();
        assert_eq!(host.leases()[0]["user"], "ann");
        host.ask("count=1").exits(exit::NO_ROOM);
    });
}

#[test]
#[ignore = "needs root, Docker and RootlessKit"]
fn it_is_refused_if_it_started_before_the_ledger_was_made() {
    isolated(|| {
        let _host = host();
        let docker = RootlessDocker::start("true");
        command("install -d -m 1777 /run/tfgpu").ok();
        assert_has(&docker.ask().fails(), "systemctl --user restart docker");
        let plain = format!("run --network none --runtime tfgpu {IMAGE} true");
        docker.client(&plain).ok();
    });
}

#[test]
#[ignore = "needs root, Docker and RootlessKit"]
fn a_private_ledger_that_an_earlier_release_made_is_not_used() {
    isolated(|| {
        let _host = host();
        let docker = RootlessDocker::start("mkdir -m 1777 /run/tfgpu");
        assert_has(&docker.ask().fails(), "cannot see the host's ledger");
    });
}

#[test]
#[ignore = "needs root, Docker and RootlessKit"]
fn its_container_is_stopped_although_only_its_user_knows_the_socket() {
    isolated(|| {
        let host = host();
        command("install -d -m 1777 /run/tfgpu").ok();
        let docker = RootlessDocker::start("true");
        docker.ask().ok();
        let said = host.tfgpu("stop --name gpu --grace 100ms").ok();
        assert_has(&said, "restart policy");
        until("Docker has noticed", || {
            docker.client("ps -q").ok().is_empty()
        });
    });
}
