//! `tfgpu status` and `tfgpu metrics`.

pub mod gpus;
pub mod metrics;
pub mod table;

use super::hosts::{self, HostsFlag};
use super::output::{self, BOLD, Exit, RED, cell, paint};
use crate::error::Result;
use crate::host::config::Config;
use crate::host::remote::{self, Answer, Host};
use crate::model::units;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::state::status::Status;
use serde_json::json;
use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON. With --watch, each update is one line
    #[arg(long)]
    json: bool,
    /// List only your own leases and waiting jobs
    #[arg(long)]
    pub mine: bool,
    /// Update the status at this interval. In a terminal, that is tfgpu top [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = units::typed_duration)]
    #[arg(num_args = 0..=1, default_missing_value = "2s")]
    watch: Option<Duration>,
    #[command(flatten)]
    pub hosts: HostsFlag,
}

impl Args {
    /// `None` unless it asks for the live screen.
    pub fn screens_interval(&self) -> Option<Duration> {
        if self.json || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            return None;
        }
        self.watch
    }
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let hosts = args.hosts.chosen(config)?;
    loop {
        let exit = match &hosts {
            Some(hosts) => print_hosts(hosts, args)?,
            None => print_this_host(args, config)?,
        };
        let Some(interval) = args.watch else {
            return Ok(exit);
        };
        if !args.json {
            output::print("\n")?;
        }
        thread::sleep(interval);
    }
}

fn print_this_host(args: &Args, config: &Config) -> Result<Exit> {
    let scope = match args.watch {
        Some(_) => Scope::watch(MayChange::OwnFiles),
        None => Scope::status(MayChange::OwnFiles),
    };
    let mut status = Status::read(config, scope)?;
    if args.mine {
        status.keep_only(status.uid);
    }
    if args.json {
        status.add_commands();
        print_json(&status, args)?;
    } else {
        output::print_painted(&table::render(&status))?;
    }
    Ok(Exit::of_check(status.error.is_none()))
}

fn print_hosts(hosts: &[Host], args: &Args) -> Result<Exit> {
    let question = if args.mine {
        "status --json --mine"
    } else {
        "status --json"
    };
    let answers: Vec<Answer<Status>> = remote::ask_all(hosts, &hosts::words(question));
    if args.json {
        let each = hosts::for_json(&answers, |status| json!({"status": status}));
        print_json(&json!({"hosts": each}), args)?;
    } else {
        let mut text = String::new();
        for (host, status) in hosts::answered(&answers) {
            text += &format!(
                "{}\n{}\n",
                paint(BOLD, &format!("== {host} ==")),
                table::render(status)
            );
        }
        // The summary comes last, where it is still on the screen.
        output::print_painted(&(text + &summary(&answers)))?;
    }
    if hosts::answered(&answers).any(|(_, status)| status.error.is_some()) {
        return Ok(Exit::of_check(false));
    }
    Ok(hosts::conclude(&answers))
}

fn summary(answers: &[Answer<Status>]) -> String {
    const HOST_WIDTH: usize = 16;
    let mut text = paint(BOLD, &format!("{:HOST_WIDTH$} AVAILABLE NOW", "HOST")) + "\n";
    for answer in answers {
        let offer = match &answer.outcome {
            Ok(Status {
                error: Some(error), ..
            })
            | Err(error) => paint(RED, &output::wrapped_after_label(HOST_WIDTH + 1, error)),
            Ok(status) => table::offer(status),
        };
        text += &format!("{} {offer}\n", cell(&answer.host, HOST_WIDTH));
    }
    text
}

fn print_json(value: &impl serde::Serialize, args: &Args) -> Result<()> {
    match args.watch {
        Some(_) => output::print_json_line(value),
        None => output::print_json(value),
    }
}
