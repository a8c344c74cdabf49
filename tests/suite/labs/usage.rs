//! `tfgpu usage` for a month that is over, and by group.

use super::year::{Past, this_hour};
use crate::support::engines::{add_user, isolated};
use crate::support::*;

/// The hours since 1970 at which these months of 2025 begin, in UTC.
const NOVEMBER: u64 = 20_393 * 24;
const DECEMBER: u64 = NOVEMBER + 30 * 24;

fn promised(host: &Host, zone: &str, flags: &str) -> Vec<(String, f64)> {
    let usage = json(&host.tfgpu("usage --json").words(flags).env("TZ", zone).ok());
    let pair = |row: &serde_json::Value| {
        (
            row["name"].as_str().unwrap().into(),
            row["promised_hours"].as_f64().unwrap(),
        )
    };
    items(&usage["rows"]).iter().map(pair).collect()
}

#[test]
fn a_month_has_its_own_hours_and_no_others() {
    let host = Host::new(1);
    Past::of(&host).add(&host, "ann", 0, NOVEMBER - 50..DECEMBER + 50, 0.5, 0);
    let of_ann = |hours| vec![("ann".to_owned(), hours)];
    assert_eq!(
        promised(&host, "UTC", "--since 2025-11-01 --until 2025-11-30"),
        of_ann(720.0)
    );
    assert_eq!(promised(&host, "UTC", "--until 2025-11-30"), of_ann(720.0));
    let days = promised(&host, "UTC", "--until 2025-11-30 --by day");
    assert_eq!([&days[0].0, &days[29].0], ["2025-11-01", "2025-11-30"]);

    // Even where a day begins in the middle of an hour, no hour is in two months.
    let months = [
        "--since 2025-10-01 --until 2025-10-31",
        "--since 2025-11-01 --until 2025-11-30",
        "--since 2025-12-01",
    ];
    let total: f64 = months
        .iter()
        .map(|month| promised(&host, "IST-5:30", month)[0].1)
        .sum();
    assert_eq!(total, 820.0);

    let backwards = host
        .tfgpu("usage --since 2025-12-01 --until 2025-11-01")
        .run();
    assert_has(&backwards.exits(exit::INVALID), "later than --since");
}

#[test]
#[ignore = "needs root"]
fn by_group_each_user_counts_once() {
    isolated(|| {
        let host = Host::installed(1);
        for (user, groups) in [
            ("ann", "vision,sudo"),
            ("bob", "vision"),
            ("cy", "vision,nlp"),
            ("di", "sudo"),
        ] {
            add_user(user);
            for group in groups.split(',') {
                command("groupadd -f").arg(group).ok();
            }
            command("usermod -aG").args([groups, user]).ok();
        }
        let past = Past::of(&host);
        for (user, hours) in [("ann", 5), ("bob", 4), ("cy", 3), ("di", 2), ("gone", 1)] {
            past.add(&host, user, 0, this_hour() - hours..this_hour(), 1.0, 0);
        }
        drop(past);
        let rows = || {
            Vec::from_iter(
                promised(&host, "UTC", "--by group")
                    .iter()
                    .map(|(name, hours)| format!("{name} {hours}")),
            )
        };
        assert_eq!(
            rows(),
            ["vision 9", "nlp+vision 3", "di 2", "(no account) 1"]
        );
        host.configure("quota.groups.vision = 4");
        assert_eq!(rows(), ["vision 12", "di 2", "(no account) 1"]);
    });
}
