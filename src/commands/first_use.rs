//! `tfgpu first-use`, which a login session's libraries run as a child of the program that they are in.
//!
//! The answer is the lines that `hooks/cap/session-cuda/init.rs` and `session-nvml` read. An empty one leaves
//! the program with the real driver, which is what any fault of the host's leads to.

use super::command_line;
use super::output::{self, Exit};
use crate::allocate::bare::{Holding, Program, Seat};
use crate::error::{Error, Kind, Result};
use crate::host::config::Config;
use crate::host::logging::{self, OrLog};
use crate::jobs::command;
use crate::ledger::Ledger;
use crate::model::episode::describe_request;
use crate::model::lease::ID_VARIABLE;
use crate::model::request::{Request, Spelling, variable, visible};
use crate::nvidia::cap_library::session;
use crate::nvidia::driver::Driver;
use crate::placement::ANY_COMMAND;
use crate::state::outsiders;
use crate::text::{clip, counted, join, plain, shell_word};
use crate::workload::{GPUS_VARIABLE, GROWTH_VARIABLE, SPELLINGS_VARIABLE};
use std::env;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::process::parent_id;
use std::path::Path;

/// Work that has one of these has been given its GPUs by tfgpu, by Slurm, or with its container.
const ALREADY_PLACED: [&str; 4] = [
    ID_VARIABLE,
    "SLURM_JOB_ID",
    "APPTAINER_CONTAINER",
    "SINGULARITY_CONTAINER",
];
pub const LAST_LINE: &str = "end\n";
const REAL_DRIVER: &str = "";
const NO_DEVICE: &str = "gpus \n";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Question {
    /// Which GPUs the program gets, now that it starts CUDA
    Lease,
    /// How many GPUs NVML is to count for PyTorch
    Count,
}

pub fn run(question: Question, config: Result<Config>) -> Result<Exit> {
    let lines = if is_left_alone() {
        REAL_DRIVER.into()
    } else {
        answer(question, config)
    };
    output::print(lines + LAST_LINE)?;
    Ok(Exit::Success)
}

pub fn answer(question: Question, config: Result<Config>) -> String {
    match question {
        Question::Lease => config
            .and_then(|config| lease(&config))
            .unwrap_or_else(|error| without_lease(&error)),
        Question::Count => config
            .and_then(|config| count(&config))
            .or_log("count the GPUs")
            .unwrap_or_default(),
    }
}

fn is_left_alone() -> bool {
    let wants_no_gpu = choice().is_some_and(|choice| visible::entries(&choice).is_empty());
    wants_no_gpu
        || outsiders::serves_everyone(parent_id())
        || ALREADY_PLACED
            .iter()
            .any(|name| text_of(name).is_some_and(|value| !value.is_empty()))
}

fn text_of(variable: &str) -> Option<String> {
    Some(env::var_os(variable)?.to_string_lossy().into_owned())
}

fn choice() -> Option<String> {
    // No list of a host's GPUs is longer, and it must fit in a record.
    const MOST_CHARACTERS: usize = 16 << 10;
    let choice = text_of(visible::VARIABLE).filter(|choice| choice != "all")?;
    Some(clip(&choice, MOST_CHARACTERS))
}

/// `None` on a host that has no proof.
fn program(config: &Config) -> Result<Option<Program<'_>>> {
    if !session::is_proved(config, &Driver::find(&config.driver_root)?) {
        return Ok(None);
    }
    let mut program = Program::new(config, request(config)?, choice())?;
    if program.is_kernel() {
        program.name = notebook_name();
    }
    Ok(Some(program))
}

fn request(config: &Config) -> Result<Request> {
    let mut typed = variable::parse(&text_of(variable::NAME).unwrap_or_default())?;
    if typed.asks_for_gpu() {
        return Request::from_settings(typed, Spelling::Session);
    }
    typed.fill_from(&config.login_request);
    let default = describe_request(&config.login_request.to_record());
    Request::from_settings(typed, Spelling::Session)
        .map_err(|error| error.about(format_args!("with this host's default of {default}")))
}

fn notebook_name() -> String {
    let path = text_of("JPY_SESSION_NAME").unwrap_or_default();
    let name = Path::new(&path).file_name();
    name.map_or("notebook".into(), |name| name.display().to_string())
}

fn count(config: &Config) -> Result<String> {
    let Some(program) = program(config)? else {
        return Ok(REAL_DRIVER.into());
    };
    let count = visible::count_for_pytorch(choice().as_deref(), program.count()?);
    Ok(format!("count {}\n", output::or_unknown(count)))
}

fn lease(config: &Config) -> Result<String> {
    let Some(program) = program(config)? else {
        return Ok(REAL_DRIVER.into());
    };
    command_line::leave_outer_job();
    match program
        .hold()
        .map_err(|error| with_way_to_queue(command_line::mention_given(error), &program))?
    {
        Holding::Unserved => Ok(REAL_DRIVER.into()),
        Holding::Joined(seat) => lines_for(&seat, config),
        Holding::Granted(seat, reservation) => {
            let lines = lines_for(&seat, config)?;
            if reservation.gpus.is_empty() || io::stderr().is_terminal() {
                logging::notice(command::describe(&reservation, &program.request));
            }
            tell_if_fewer_than_expected(reservation.gpus.len());
            reservation.keep();
            Ok(lines)
        }
    }
}

fn lines_for(Seat { lease, uuids }: &Seat, config: &Config) -> Result<String> {
    let ledger = Ledger::of(config);
    let env = ledger.env_of(&lease.id)?;
    let set = |name| format!("set {name}={}\n", env.value_of(name).unwrap_or_default());
    let mut lines =
        format!("gpus {}\n", join(uuids, ",")) + &set(GPUS_VARIABLE) + &set(GROWTH_VARIABLE);
    // With the spellings, NVML lists the program's GPUs first. One that has chosen goes by the host's numbers.
    lines += &match choice() {
        None => set(SPELLINGS_VARIABLE),
        Some(_) => format!("unset {SPELLINGS_VARIABLE}\n"),
    };
    let folder = ledger.folder(&lease.id);
    if folder.join("lib").exists() {
        lines += &format!("folder {}\n", folder.display());
    }
    Ok(lines)
}

/// Without this, a command that used to find several GPUs would fail with only "invalid device ordinal".
fn tell_if_fewer_than_expected(granted: usize) {
    let ranks = text_of("LOCAL_WORLD_SIZE").and_then(|ranks| ranks.parse().ok());
    let chosen = choice().map(|choice| visible::entries(&choice).len());
    if let Some(expected) = ranks
        .into_iter()
        .chain(chosen)
        .min()
        .filter(|expected| *expected > granted)
        && text_of(variable::NAME).is_none()
    {
        let has = counted(granted, "GPU");
        logging::notice(format_args!(
            "this command has {has}: for {expected}, set {}=count={expected}",
            variable::NAME
        ));
    }
}

/// Only the program's user sees this, because a command line may have a secret in it.
fn with_way_to_queue(mut error: Error, program: &Program) -> Error {
    let Some(remedy) = &mut error.remedy else {
        return error;
    };
    if program.is_kernel() {
        *remedy += "\nTo ask again from this notebook, restart its kernel.";
    } else if let Some(start) = remedy.strip_suffix(ANY_COMMAND) {
        let words = program.words.iter().map(|word| shell_word(word));
        *remedy = format!("{start}{}", plain(&join(words, " ")));
    }
    error
}

fn without_lease(error: &Error) -> String {
    if error.kind == Kind::Host {
        logging::notice(format_args!(
            "this program runs with no lease, because of a fault: {}",
            error.first_line()
        ));
        return REAL_DRIVER.into();
    }
    let refusal = format!(
        "{}\ntfgpu: this program has NO GPU, so if it goes on, it runs on the CPU.\n",
        error.for_user()
    );
    logging::stderr(refusal.trim_end());
    // Nobody reads the log of a program that seems to run.
    if !io::stderr().is_terminal() {
        let terminal = File::options().write(true).open("/dev/tty");
        terminal
            .and_then(|mut terminal| terminal.write_all(refusal.as_bytes()))
            .or_log("write to the terminal");
    }
    NO_DEVICE.into()
}
