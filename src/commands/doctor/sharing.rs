//! Checks of the monitor, and of the people that the config file names.

use super::Checks;
use crate::commands::install::logins;
use crate::engines::Root;
use crate::host::config::Config;
use crate::host::{programs, users};
use crate::ledger::history::History;
use crate::ledger::monitor_dir::{HOW_TO_START, MonitorDir};
use crate::model::gpu::Gpu;
use crate::nvidia::cap_library::session::Session;
use crate::nvidia::work_proof::WorkProof;
use crate::text::join;
use std::collections::BTreeSet;

pub fn check_monitor(checks: &mut Checks, config: &Config, root: &Root) {
    if let Some(program) = &config.reclaim.notify
        && !programs::is_program(program)
    {
        checks.fail(
            "monitor",
            format!(
                "reclaim.notify names {}, which is not a program",
                program.display()
            ),
            "correct the path, or make the file executable",
        );
    }
    let monitor = MonitorDir::of(&config.state_dir);
    if let Some(fault) = monitor.recording_fault() {
        return checks.fail_with("monitor", fault.about("it records no history"));
    }
    if monitor.has_monitor() {
        return check_history(checks, config);
    }
    if config.reclaim.need_monitor() {
        let detail = "it is not running, so the config file's reclaim settings do nothing";
        return checks.fail("monitor", detail, HOW_TO_START);
    }
    let detail = "it is not running, so there is no history and no time limit";
    if root.runs_systemd() {
        return checks.warn("monitor", detail, HOW_TO_START);
    }
    checks.pass("monitor", detail);
}

fn check_history(checks: &mut Checks, config: &Config) {
    match History::open_to_read(&config.data_dir) {
        Ok(_) => checks.pass("monitor", "it is running"),
        Err(error) => checks.fail_with("monitor", error),
    }
}

/// `gpus` are those that the self-test can use.
pub fn check_idle_rule(checks: &mut Checks, config: &Config, driver_version: &str, gpus: &[&Gpu]) {
    if config.reclaim.idle_after.is_none() {
        return;
    }
    let proof = WorkProof::read(config, driver_version);
    let unproved = gpus.iter().filter(|gpu| !proof.covers(gpu));
    let models: BTreeSet<&str> = unproved.map(|gpu| gpu.name.as_str()).collect();
    if !models.is_empty() {
        let detail = format!(
            "reclaim.idle_after stops nothing on the {}, because the self-test's step busy has not passed there",
            join(models, " or the ")
        );
        checks.fail("idle", detail, "run sudo tfgpu selftest --save");
    }
}

pub fn check_people(checks: &mut Checks, config: &Config) {
    let mut unknown = config.people();
    unknown.retain(|who| !users::exists(who));
    if unknown.is_empty() {
        return;
    }
    let remedy = if config.quota.users.keys().any(|name| name.starts_with('@')) {
        "put a group's quota under [quota.groups], without the @"
    } else {
        "correct the name in the config file, or take it out"
    };
    let detail = format!("this host has no {}", join(unknown, ", no "));
    checks.warn("users", detail, remedy);
}

pub fn check_logins(checks: &mut Checks, config: &Config, root: &Root) {
    const INSTALL: &str = "run sudo tfgpu install logins";
    if !logins::is_installed(root) {
        return checks.pass(
            "logins",
            "off: a plain python train.py gets no lease until tfgpu install logins",
        );
    }
    if let Some(why) = Session::of_logins(config).obstacle(config) {
        let remedy = format!("{INSTALL}, and then sudo tfgpu selftest --save if this stays");
        return checks.fail(
            "logins",
            format!("programs get the real driver and no lease, because {why}"),
            remedy,
        );
    }
    if logins::misses_sshd(root) {
        return checks.warn(
            "logins",
            "commands that sshd runs get no lease, but login shells do",
            INSTALL,
        );
    }
    checks.pass("logins", "users' CUDA programs take leases by themselves");
}
