//! `tfgpu doctor`: all that a GPU container's start depends on, each with its remedy.

mod engines;
mod host;

use super::status::table;
use super::status::table::Style;
use crate::engines::Root;
use crate::error::Error;
use crate::host::config::Config;
use serde::Serialize;
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Verdict,
    detail: String,
    remedy: Option<String>,
}

/// Its fields are those of `doctor --json`.
#[derive(Serialize)]
pub struct Report {
    pub ok: bool,
    checks: Vec<Check>,
}

impl Report {
    pub fn new(config: Option<&Path>, root: &Root) -> Self {
        let mut report = Self {
            ok: true,
            checks: Vec::new(),
        };
        match Config::load(config) {
            Ok(_) => report.pass("config", "it is valid, or absent"),
            Err(error) => report.flag(
                Verdict::Fail,
                "config",
                error.message(),
                "mend the file: no GPU container starts until then",
            ),
        }
        let config = Config::salvage(config);
        report.driver(&config);
        report.ledger(&config);
        report.engines(&config, root);
        report.stray_hooks(root);
        report.selinux(root);
        report.rivals(root);
        report
    }

    fn pass(&mut self, name: &'static str, detail: impl Into<String>) {
        self.checks.push(Check {
            name,
            status: Verdict::Ok,
            detail: detail.into(),
            remedy: None,
        });
    }

    fn flag(
        &mut self,
        status: Verdict,
        name: &'static str,
        detail: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.ok &= status != Verdict::Fail;
        self.checks.push(Check {
            name,
            status,
            detail: detail.into(),
            remedy: Some(remedy.into()),
        });
    }

    /// The host's errors end in their remedy.
    fn fail(&mut self, name: &'static str, error: &Error) {
        let message = error.message();
        let (detail, remedy) = message.rsplit_once(": ").unwrap_or((&message, "mend that"));
        self.flag(Verdict::Fail, name, detail, remedy);
    }

    pub fn render(&self, style: Style) -> String {
        const INDENT: usize = 18;
        let mut out = String::new();
        for Check {
            name,
            status,
            detail,
            remedy,
        } in &self.checks
        {
            let (colour, word) = [
                (table::GREEN, "ok  "),
                (table::YELLOW, "warn"),
                (table::RED, "FAIL"),
            ][*status as usize];
            out += &format!(
                "{} {name:12} {}\n",
                style.paint(colour, word),
                table::wrapped(INDENT, detail).join("\n").trim_start()
            );
            // Unbroken, so that a command can be copied.
            out.extend(
                remedy
                    .iter()
                    .map(|remedy| format!("{:INDENT$}-> {}\n", "", crate::text::plain(remedy))),
            );
        }
        out
    }
}
