//! What each release stored opens whole. `tests/fixtures/stored/README.md` says where the files are from.
//!
//! A stored file names a boot, a process, a user and times that are long gone. So `restore` rebinds
//! those values to live ones, and changes nothing else:
//!
//! - `boot_id` and `pid_namespace` become the test's own, and so does `uid`, also in a note's name.
//! - `pid` and `start_time` become those of a process that stands in for the work.
//! - Every time moves by one amount, as if the files had just been stored.

mod containers;
mod host;
mod jobs;
mod monitor;
#[cfg(feature = "cluster")]
mod reports;

use crate::support::*;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::geteuid;
use serde_json::Value;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const GIB: u64 = 1024 * MIB;
/// It has the clocks' readings when a fixture was stored. A fixture without it has nothing to rebind.
const TAKEN: &str = "taken.json";
const TIMES_AFTER_BOOT: [&str; 10] = [
    "since",
    "expires",
    "granted",
    "first_granted",
    "promoted",
    "last_turn",
    "tested",
    "sampled",
    "given",
    "until",
];

fn fixture(name: &str) -> PathBuf {
    repo("tests/fixtures/stored").join(name)
}

/// The paths below `folder` that pass these tests of `find`.
fn find(folder: &Path, tests: &str) -> Vec<String> {
    let mut find = command("find");
    let listing = find.arg(folder).words(tests).args(["-printf", "%P\n"]).ok();
    listing.lines().map(String::from).collect()
}

/// Copies a fixture such as `ddffc2b/job` onto the host. Its work lasts until the result is dropped.
fn restore(host: &Host, name: &str) -> Vec<Background> {
    restore_with(host, name, &sleeper)
}

/// The same, where `start_work` starts each process that the files name.
fn restore_with(host: &Host, name: &str, start_work: &dyn Fn() -> Background) -> Vec<Background> {
    let folder = fixture(name);
    let taken = fs::read_to_string(folder.join(TAKEN)).ok();
    let elapsed = taken.map(|taken| Elapsed::since(&json(&taken)));
    let mut work = Vec::new();
    for file in find(&folder, &format!("-type f ! -name {TAKEN}")) {
        let mut content = fs::read(folder.join(&file)).unwrap();
        if let Some(elapsed) = &elapsed
            && let Ok(mut value) = serde_json::from_slice(&content)
        {
            rebind(&mut value, elapsed, start_work, &mut work);
            content = value.to_string().into_bytes();
        }
        let path = host.path(&with_own_uid(&file));
        // Whatever the umask, only its owner may write to the monitor's directory.
        command("install -d").arg(path.parent().unwrap()).ok();
        write(path, content);
    }
    work
}

fn with_own_uid(file: &str) -> String {
    match file.split_once('.') {
        Some((_, name)) if file.ends_with(".note") => format!("state/{}.{name}", geteuid()),
        _ => file.to_owned(),
    }
}

/// How far each clock is from its reading when a fixture was stored.
struct Elapsed {
    uptime_micros: i64,
    unix_seconds: i64,
}

impl Elapsed {
    fn since(taken: &Value) -> Self {
        let uptime = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).unwrap());
        let uptime_micros = i64::try_from(uptime.as_micros()).unwrap();
        Self {
            uptime_micros: uptime_micros - taken["uptime_micros"].as_i64().unwrap(),
            unix_seconds: unix_seconds() - taken["unix_seconds"].as_i64().unwrap(),
        }
    }

    /// What to add to a field, if it is a time.
    fn for_field(&self, key: &str, is_reservation: bool) -> Option<i64> {
        match key {
            "created" => Some(self.unix_seconds),
            "until" if is_reservation => Some(self.unix_seconds),
            // The readings are whole seconds, and no lease may seem to have ended in the future.
            "started_ms" => Some((self.unix_seconds - 1) * 1000),
            _ if TIMES_AFTER_BOOT.contains(&key) => Some(self.uptime_micros),
            _ => None,
        }
    }
}

fn unix_seconds() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn rebind(
    value: &mut Value,
    elapsed: &Elapsed,
    start_work: &dyn Fn() -> Background,
    work: &mut Vec<Background>,
) {
    if value["pid"].is_u64() {
        let process = start_work();
        let seen = procfs::process::Process::new(process.pid().cast_signed()).unwrap();
        value["pid"] = process.pid().into();
        value["start_time"] = seen.stat().unwrap().starttime.into();
        work.push(process);
    }
    let is_reservation = value.get("holder").is_some();
    match value {
        Value::Array(items) => {
            for item in items {
                rebind(item, elapsed, start_work, work);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                if let Some(own) = own_value(key) {
                    *field = own;
                } else if let Some(time) = field.as_i64()
                    && let Some(shift) = elapsed.for_field(key, is_reservation)
                {
                    *field = (time + shift).into();
                } else {
                    rebind(field, elapsed, start_work, work);
                }
            }
        }
        _ => {}
    }
}

fn own_value(key: &str) -> Option<Value> {
    match key {
        "boot_id" => Some(read("/proc/sys/kernel/random/boot_id").trim().into()),
        "pid_namespace" => Some(fs::metadata("/proc/self/ns/pid").unwrap().ino().into()),
        "uid" => Some(geteuid().as_raw().into()),
        _ => None,
    }
}

#[test]
fn every_fixture_is_named_by_a_test() {
    let tests = repo("tests/suite/upgrade/stored");
    let sources = find(&tests, "-name *.rs");
    let sources: String = sources.iter().map(|file| read(tests.join(file))).collect();
    let mut fixtures = find(&fixture(""), "-mindepth 2 -maxdepth 2");
    assert!(fixtures.contains(&"ddffc2b/job".to_owned()), "{fixtures:?}");
    fixtures.retain(|name| !sources.contains(&format!("{name:?}")));
    assert!(fixtures.is_empty(), "no test opens {fixtures:?}");
}
