//! A made-up history, written straight into a host's database.

use crate::support::*;
use rusqlite::{Connection, params};
use std::time::{SystemTime, UNIX_EPOCH};

pub const HOUR: u64 = 3600;

pub fn this_hour() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
        / HOUR
}

pub struct Past(Connection);

impl Past {
    pub fn of(host: &Host) -> Self {
        host.tfgpu("monitor --once").ok();
        let database = Connection::open(host.path("data/history.db")).unwrap();
        database.execute_batch("BEGIN").unwrap();
        Self(database)
    }

    /// A lease of a whole GPU that starts at this hour since 1970, and computes for this part of its time.
    pub fn add(
        &self,
        host: &Host,
        user: &str,
        gpu: usize,
        hours: std::ops::Range<u64>,
        used: f64,
        waited_seconds: u64,
    ) {
        let uuid = host.uuid(gpu);
        self.0
            .execute(
                "INSERT OR IGNORE INTO gpus (uuid, gpu_index) VALUES (?, ?)",
                params![uuid, gpu],
            )
            .unwrap();
        let shares = format!(r#"[{{"uuid": "{uuid}", "share": 1024, "capacity": 1024}}]"#);
        let lease = "INSERT INTO leases (id, uid, user, name, request, gpus, boot_id, queued_ms, started_ms, duration_ms, busy_ms, idle_ms, percent_ms, ending)
                     VALUES (lower(hex(randomblob(8))), 1000, ?, 'job', 'count=1', ?, '', ?, ?, ?, 0, 0, 0, 'finished')";
        let times = [
            waited_seconds,
            hours.start * HOUR,
            (hours.end - hours.start) * HOUR,
        ]
        .map(|seconds| seconds * 1000);
        self.0
            .execute(lease, params![user, shares, times[0], times[1], times[2]])
            .unwrap();
        for hour in hours {
            let sums =
                "INSERT INTO hours SELECT ?, 1000, ?, gpu, 1, ?, ?, 0 FROM gpus WHERE uuid = ?";
            self.0
                .execute(sums, params![hour, user, used, (1.0 - used) * 0.8, uuid])
                .unwrap();
        }
    }

    /// Fills a year of each GPU. The earlier users have more. Returns the number of leases.
    pub fn add_a_year(&self, host: &Host, users: &[String], seed: u64) -> usize {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut leases = 0;
        for gpu in 0..host.scenario.cards.len() {
            let mut hour = this_hour() - 364 * 24;
            loop {
                let start = hour + random.u64(0..40);
                hour = start + random.u64(1..90);
                if hour >= this_hour() {
                    break;
                }
                let user = random.usize(..users.len()).min(random.usize(..users.len()));
                let waited = [0, 0, 0, 20, 300, 2000, 9000, 40_000][random.usize(..8)];
                self.add(host, &users[user], gpu, start..hour, random.f64(), waited);
                leases += 1;
            }
        }
        leases
    }
}

impl Drop for Past {
    fn drop(&mut self) {
        self.0.execute_batch("COMMIT").unwrap();
    }
}
