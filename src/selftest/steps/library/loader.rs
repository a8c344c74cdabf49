//! With the Python loader and the library together, a framework gets all that it is told it may use.

use crate::error::{Error, Result};
use crate::selftest::bench::Bench;
use crate::selftest::findings::{Findings, Outcome};
use crate::selftest::step_names::FRAMEWORKS;
use crate::selftest::steps::Trial;
use crate::selftest::steps::frameworks::{self, Filled, MARGIN};
use crate::text::join;

/// A framework that fails without the library says nothing about it, and is left out.
pub fn check(bench: &Bench, trial: &Trial, findings: &Findings) -> Result<Outcome> {
    let python = trial.python.unwrap_or_default();
    let mut reports = Vec::new();
    for framework in FRAMEWORKS.iter().filter(|name| findings.has_passed(name)) {
        let lease = bench.lease()?;
        let filled = frameworks::fill(bench, &lease, python, framework);
        let Filled::Reached {
            bytes, was_refused, ..
        } = filled.map_err(|error| error.about(framework))?
        else {
            continue;
        };
        let report = format!("{framework} gets {bytes} of a share of {}", lease.share());
        // A framework whose context outgrows the reserve is rightly refused early.
        let stopped_short = !was_refused && bytes < lease.usable() - MARGIN;
        if bytes > lease.share() || stopped_short {
            return Err(Error::host(format!(
                "{report}, of which it may use {}",
                lease.usable()
            )));
        }
        reports.push(report);
    }
    if reports.is_empty() {
        return Ok(Outcome::Skipped(
            "no framework has passed its own step".into(),
        ));
    }
    Ok(Outcome::Passed(format!(
        "with the loader too, {}",
        join(reports, ", and ")
    )))
}
