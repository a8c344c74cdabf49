//! `tfgpu selftest`.

pub mod probe;

use super::config_file::ConfigFile;
use super::output::{self, Exit, GREEN, RED, YELLOW, paint, wrapped_after_label};
use crate::error::{Context, Result};
use crate::selftest::{
    self, Attendance, Audience, Event, Findings, Outcome, Renewal, Setup, Step, Trial,
};
use crate::text::excerpt;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The column at which a step's text starts.
const INDENT: usize = 19;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Record a pass, which turns the capping library on for this driver
    #[arg(long)]
    save: bool,
    /// Test and save only the models of GPU that lack a proof, as happens at boot
    #[arg(long, conflicts_with_all = ["json", "save", "python"])]
    renew: bool,
    /// Test the capping library with this libcudart [default: the last that passed, or the host's]
    #[arg(long, value_name = "FILE")]
    cuda_runtime: Option<PathBuf>,
    /// The Python whose frameworks are tested [default: python3]
    #[arg(last = true, value_name = "COMMAND")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    python: Vec<OsString>,
}

pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let cuda_runtime = args.cuda_runtime.as_deref().map(real_path).transpose()?;
    let cuda_runtime = cuda_runtime.as_deref();
    if args.renew {
        output::print(renew(file, cuda_runtime, Attendance::Unattended)? + "\n")?;
        return Ok(Exit::Success);
    }
    let trial = Trial {
        save: args.save,
        cuda_runtime,
        python: Some(&args.python),
        model: None,
    };
    if args.json {
        return run_as_json(&trial, file);
    }
    let mut findings = Findings::new(Audience::Admin, print_event);
    selftest::run(&trial, &setup(file)?, &mut findings)?;
    let report = findings.finish();
    output::print(if report.ok {
        "The self-test passed.\n"
    } else if report.has_failure() {
        "The self-test failed.\n"
    } else {
        "The self-test proved nothing, because CUDA did not run.\n"
    })?;
    Ok(Exit::of_check(report.ok))
}

fn run_as_json(trial: &Trial, file: &ConfigFile) -> Result<Exit> {
    let mut findings = Findings::new(Audience::Strangers, |_| Ok(()));
    let outcome = setup(file).and_then(|setup| selftest::run(trial, &setup, &mut findings));
    // A report must never be empty.
    if let Err(error) = outcome {
        findings.add("start", Err(error))?;
    }
    let report = findings.finish();
    output::print_json(&report)?;
    Ok(Exit::of_check(report.ok))
}

/// Prints the steps as they end, and returns a sentence on how shares are held.
pub fn renew(
    file: &ConfigFile,
    cuda_runtime: Option<&Path>,
    attendance: Attendance,
) -> Result<String> {
    let renewal = Renewal {
        setup: setup(file)?,
        cuda_runtime,
        attendance,
        observer: print_event,
    };
    renewal.run()
}

fn setup(file: &ConfigFile) -> Result<Setup<'_>> {
    Ok(Setup::new(file.load()?, file.named()))
}

fn real_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize()
        .context(format_args!("find {}", path.display()))
}

fn print_event(event: Event) -> Result<()> {
    match event {
        Event::Testing(model) => {
            output::print(format!("Testing a share of the {}.\n", excerpt(model)))
        }
        Event::Ended(step) => output::print_painted(&render(step)),
    }
}

fn render(step: &Step) -> String {
    let (verdict, detail) = match &step.outcome {
        Outcome::Passed(detail) => (paint(GREEN, "passed "), detail),
        Outcome::Failed(detail) => (paint(RED, "FAILED "), detail),
        Outcome::Skipped(detail) => (paint(YELLOW, "skipped"), detail),
    };
    let detail = wrapped_after_label(INDENT, &detail.replace('\n', " "));
    format!("{verdict} {:10} {detail}\n", step.name)
}
