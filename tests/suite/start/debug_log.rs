//! The debug log, which the env sends to standard error and the config file to syslog.

use crate::support::*;
use std::os::unix::net::UnixDatagram;

const DEBUG_PRIORITY: &str = "<15>";

/// Runs `work`, and returns what it sent to the host's syslog socket. The socket's queue may be short,
/// so it is emptied meanwhile.
fn syslog_during(host: &Host, work: impl FnOnce()) -> String {
    let socket = UnixDatagram::bind(host.path("syslog")).unwrap();
    let reader = std::thread::spawn(move || {
        let mut lines = String::new();
        let mut buffer = [0; 4096];
        while let length @ 1.. = socket.recv(&mut buffer).unwrap() {
            lines += &(String::from_utf8_lossy(&buffer[..length]) + "\n");
        }
        lines
    });
    work();
    let sender = UnixDatagram::unbound().unwrap();
    sender.send_to(&[], host.path("syslog")).unwrap();
    reader.join().unwrap()
}

#[test]
fn the_env_shows_the_steps_and_an_ignored_failure_as_plain_text() {
    let host = Host::new(2);
    write(host.path("data/cordons/\u{1b}[2J"), "not JSON");
    let outcome = host.tfgpu("explain").env("TFGPU_LOG", "debug").run();
    assert_has(&outcome.stderr, "tfgpu: debug: read 2 of 2 GPUs");
    assert_has(&outcome.stderr, r"cordons/\u{1b}[2J: expected");
    assert_eq!(outcome.ok(), host.tfgpu("explain").ok());
}

#[test]
fn nothing_is_logged_unless_it_is_asked_for() {
    let host = Host::new(1);
    let logged = syslog_during(&host, || assert_eq!(host.ask("count=1").stderr, ""));
    assert_has(&logged, "granted lease");
    assert!(!logged.contains(DEBUG_PRIORITY), "{logged}");
}

#[test]
fn the_config_key_reaches_the_hooks_which_have_no_env() {
    let host = Host::new(1);
    host.configure("log = 'debug'");
    let logged = syslog_during(&host, || {
        let (spec, container) = host.start("count=1");
        let released = host.run_hook(&spec, "poststop", "container", container.pid());
        assert_eq!(released.stderr, "");
    });
    for step in [
        "debug: read 1 of 1 GPUs",
        "debug: bound lease",
        "debug: releasing lease",
    ] {
        assert_has(&logged, step);
    }
    assert_has(&logged, DEBUG_PRIORITY);
}
