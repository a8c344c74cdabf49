//! The debug log, which the env sends to standard error and the config file to syslog.

use crate::support::*;

const DEBUG_PRIORITY: &str = "<15>";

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
