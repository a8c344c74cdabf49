//! `tfgpu report`, in a real browser.

use super::year::Past;
use crate::support::engines::isolated;
use crate::support::*;
use serde_json::Value;

const NASTY: &str = "<img src=x>&lt;";
const FIELDS: [&str; 5] = ["promised", "used", "idle", "unmeasured", "outside"];

fn in_browser(host: &Host, width: u32) -> Value {
    std::fs::copy(
        repo("tests/fixtures/browser.html"),
        host.path("browser.html"),
    )
    .unwrap();
    // The test is root's, for whom Chromium has no sandbox.
    let flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --allow-file-access-from-files";
    let mut browser = command(&format!(
        "chromium {flags} --window-size=1400,900 --dump-dom"
    ));
    browser.arg(format!(
        "--user-data-dir={}",
        host.path("profile").display()
    ));
    let shown = browser
        .arg(format!(
            "file://{}#{width}",
            host.path("browser.html").display()
        ))
        .ok();
    json(
        shown
            .split_once("<pre>")
            .unwrap()
            .1
            .split_once("</pre>")
            .unwrap()
            .0,
    )
}

fn as_cells(rows: &[Value]) -> Value {
    let cells = |row: &Value| {
        let hours =
            FIELDS.map(|field| format!("{:.2}", row[format!("{field}_hours")].as_f64().unwrap()));
        Value::from_iter(
            [row["name"].as_str().unwrap().to_owned()]
                .into_iter()
                .chain(hours),
        )
    };
    rows.iter().map(cells).collect()
}

#[test]
#[ignore = "needs root and Chromium"]
fn a_year_of_twenty_users_has_the_figures_of_usage_at_any_width() {
    isolated(|| {
        let host = Host::new(8);
        let mut users = Vec::from_iter((1..=18).map(|number| format!("user{number}")));
        users.insert(1, NASTY.into());
        users.insert(2, "a.very.long.name@campus.example".into());
        let leases = Past::of(&host).add_a_year(&host, &users, 1);
        host.tfgpu("cordon 7 --reason")
            .arg("</td><script>alert(1)</script>")
            .ok();
        let _job = host.job("--fraction 0.25");
        host.tfgpu("report --since 365d --output")
            .arg(host.path("page.html"))
            .ok();
        if let Some(copy) = std::env::var_os("KEEP_PAGE") {
            std::fs::copy(host.path("page.html"), copy).unwrap();
        }

        for width in [360, 1280] {
            let page = in_browser(&host, width);
            for by in ["user", "day"] {
                assert_eq!(
                    page[by],
                    as_cells(&host.usage(&format!("--since 365d --by {by}")))
                );
            }
            assert_eq!(items(&page["user"]).len(), 20);
            assert_eq!(page["waits"][0][1], leases.to_string());
            assert_eq!(page["charts"], 4);
            assert_eq!(page["loaded"], 0);
            assert_eq!(page["overflow"], 0, "at {width}");
            assert_eq!(page["cut_off"], json("[]"), "at {width}");
            assert!(
                page["smallest_label"].as_f64().unwrap() >= 10.0,
                "{}",
                page["smallest_label"]
            );

            assert!(
                items(&page["labels"]).contains(&NASTY.into()),
                "{}",
                page["labels"]
            );
            assert_has(
                page["text"].as_str().unwrap(),
                "cordoned: </td><script>alert(1)</script>",
            );
            assert_has(page["text"].as_str().unwrap(), "or 6 whole GPUs");
            assert!(
                !items(&page["elements"])
                    .iter()
                    .any(|name| name == "img" || name == "script")
            );
        }
    });
}

#[test]
fn a_failure_leaves_the_last_page_as_it_was() {
    let host = Host::new(1);
    let report = || {
        host.tfgpu("report --output")
            .arg(host.path("page.html"))
            .run()
    };
    write(host.path("page.html"), "earlier");
    assert_has(&report().exits(exit::HOST_FAULT), "monitor");
    assert_eq!(read(host.path("page.html")), "earlier");
    host.tfgpu("monitor --once").ok();
    report().ok();
    assert_has(
        &read(host.path("page.html")),
        "Nothing has run in this period.",
    );
}
