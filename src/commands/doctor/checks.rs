//! The doctor's findings. Their fields are those of `doctor --json`.

use crate::commands::output::{GREEN, RED, YELLOW, paint, wrapped_after_label};
use crate::error::Error;
use crate::text::plain;
use serde::Serialize;

/// The column at which a check's text starts.
const INDENT: usize = 18;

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

#[derive(Serialize)]
pub struct Checks {
    /// Whether no check has failed.
    pub ok: bool,
    checks: Vec<Check>,
}

impl Checks {
    pub fn new() -> Self {
        Self {
            ok: true,
            checks: Vec::new(),
        }
    }

    pub fn pass(&mut self, name: &'static str, detail: impl Into<String>) {
        self.add(name, Verdict::Ok, detail.into(), None);
    }

    pub fn warn(
        &mut self,
        name: &'static str,
        detail: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.add(name, Verdict::Warn, detail.into(), Some(remedy.into()));
    }

    pub fn fail(
        &mut self,
        name: &'static str,
        detail: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.add(name, Verdict::Fail, detail.into(), Some(remedy.into()));
    }

    pub fn fail_with(&mut self, name: &'static str, error: Error) {
        let remedy = error
            .remedy
            .unwrap_or("fix that, and run this again".into());
        self.fail(name, error.summary, remedy);
    }

    fn add(&mut self, name: &'static str, status: Verdict, detail: String, remedy: Option<String>) {
        if status == Verdict::Fail {
            self.ok = false;
        }
        self.checks.push(Check {
            name,
            status,
            detail,
            remedy,
        });
    }

    /// The text is painted, so it is for `output::print_painted`.
    pub fn render(&self) -> String {
        self.checks.iter().map(Check::render).collect()
    }
}

impl Check {
    fn render(&self) -> String {
        let verdict = match self.status {
            Verdict::Ok => paint(GREEN, "ok  "),
            Verdict::Warn => paint(YELLOW, "warn"),
            Verdict::Fail => paint(RED, "FAIL"),
        };
        let mut text = format!(
            "{verdict} {:12} {}\n",
            self.name,
            wrapped_after_label(INDENT, &self.detail)
        );
        // A remedy is not wrapped, so that a command in it can be copied.
        if let Some(remedy) = &self.remedy {
            text += &format!("{:INDENT$}-> {}\n", "", plain(remedy));
        }
        text
    }
}
