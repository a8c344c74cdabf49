//! The `tfgpu` command line.

pub mod cordon;
pub mod demo;
pub mod doctor;
pub mod explain;
pub mod flags;
pub mod hook;
pub mod install;
pub mod output;
pub mod run;
pub mod runtime;
pub mod selftest;
pub mod status;

use crate::commands::cordon as admin;
use crate::commands::output as report;
use crate::engines::Root;
use crate::error::{Context, Result};
use crate::host::config;
use crate::host::config::Config;
use crate::host::files;
use crate::host::files::Durability;
use crate::ledger::status::Status;
use crate::model::{request, units};
use clap::{CommandFactory, Parser, Subcommand};
use cordon::Cards;
use hook::Hook;
use run::Job;
use status::metrics;
use status::table;
use status::table::Style;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Share NVIDIA GPUs among containers: podman run --annotation tfgpu.fraction=0.25 IMAGE
#[derive(Parser)]
#[command(name = "tfgpu", version, after_help = EXIT_CODES)]
pub struct Cli {
    /// The host's settings [default: $TFGPU_CONFIG, else /etc/tfgpu/config.toml]
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        help_heading = "Global options"
    )]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str =
    "Exit codes: 0 done, 1 the host is at fault, 2 the request or command line is, 3 no room";

#[derive(Subcommand)]
enum Command {
    /// Show what is free, and who holds the rest
    Status {
        /// Print JSON; with --watch, one line each time
        #[arg(long)]
        json: bool,
        /// Repeat at this interval [default: 2s]
        #[arg(long, value_name = "TIME", value_parser = units::duration, num_args = 0..=1, default_missing_value = "2s")]
        watch: Option<Duration>,
    },
    /// Run a command on a share of a GPU, or queue for one
    Run(Box<Job>),
    /// Say what a request would get now, or why nothing, reserving nothing
    Explain(Box<request::Flags>),
    /// Try a few requests on a throwaway ledger; needs no GPU, root or engine
    Demo,
    /// Wire tfgpu into this host's container engines
    Install(install::Options),
    /// Take tfgpu out of the engines' settings
    Uninstall(install::Options),
    /// Check all that a GPU container's start depends on
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Look for the engines and their settings under this folder
        #[arg(long, value_name = "DIR", default_value = "/")]
        root: PathBuf,
    },
    /// Prove on a GPU of this host that a share works; needs no engine
    Selftest(selftest::Options),
    #[command(subcommand, name = selftest::probe::COMMAND, hide = true)]
    SelftestProbe(selftest::probe::Probe),
    /// Give no new leases on these GPUs; running ones carry on
    Cordon {
        #[command(flatten)]
        cards: Cards,
        /// Shown in status and in refusals
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Put cordoned GPUs back into service
    Uncordon(Cards),
    /// End a lease that is stuck, or a place in the queue
    Release {
        /// Its ID, or the start of that, as status shows
        lease: String,
        /// Even if its process is running
        #[arg(long)]
        force: bool,
    },
    /// Print the status in Prometheus's text format
    Metrics {
        /// Replace this file in one step instead, for node_exporter's textfile collector
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Manual {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// The OCI hooks, which engines and runtimes call
    #[command(subcommand)]
    Hook(Hook),
}

pub fn main() -> u8 {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|first| first == "hook")
    {
        return crate::commands::hook::main();
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return report::usage(&error),
    };
    let config = cli.config.or_else(config::path_from_env);
    report::exit_code(cli.command.run(config.as_deref()))
}

impl Command {
    /// Returns the exit code.
    fn run(self, named: Option<&Path>) -> Result<u8> {
        let config = || Config::load(named);
        match self {
            Self::Hook(hook) => return Ok(hook.run(named)),
            Self::Selftest(options) => return options.run(named),
            Self::SelftestProbe(probe) => probe.run(named),
            Self::Run(job) => return job.run(&config()?),
            Self::Status { json, watch: None } => {
                let status = Status::read(&config()?)?;
                report::stdout(if json {
                    report::json(&status)
                } else {
                    table::render(&status, Style::for_stdout())
                })?;
                return Ok(status.error.is_some().into());
            }
            Self::Explain(flags) => {
                let (answer, code) = explain::run(&config()?, &flags.request(&[])?)?;
                return report::stdout(answer).map(|()| code);
            }
            Self::Doctor { json, root } => {
                let found = doctor::Report::new(named, &Root::at(&root)?);
                report::stdout(if json {
                    report::json(&found)
                } else {
                    found.render(Style::for_stdout())
                })?;
                return Ok((!found.ok).into());
            }
            Self::Status {
                json,
                watch: Some(pause),
            } => watch(&config()?, json, pause),
            Self::Demo => demo::run(Config::salvage(named)),
            Self::Install(options) => options.install(named),
            Self::Uninstall(options) => options.uninstall(),
            Self::Cordon { cards, reason } => {
                report::stdout(cards.cordon(&config()?, &reason.unwrap_or_default())?)
            }
            Self::Uncordon(cards) => report::stdout(cards.uncordon(&config()?)?),
            Self::Release { lease, force } => {
                report::stdout(admin::release(&config()?, &lease, force)?)
            }
            Self::Metrics { output } => {
                let text = metrics::render(&Status::read(&config()?)?);
                match output {
                    // Renaming over /dev/stdout or a pipe would destroy it.
                    Some(path) if path.exists() && !path.is_file() => {
                        std::fs::write(&path, text).context(format!("write {}", path.display()))
                    }
                    Some(path) => {
                        files::replace(&path, text.as_bytes(), Durability::Volatile, 0o644)
                            .context(format!("write {}", path.display()))
                    }
                    None => report::stdout(text),
                }
            }
            Self::Completions { shell } => {
                // The generator panics on an output that fails.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tfgpu", &mut script);
                report::stdout(script)
            }
            Self::Manual { folder } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
                .context(format!("write the man pages into {}", folder.display())),
        }
        .map(|()| 0)
    }
}

fn watch(config: &Config, json: bool, pause: Duration) -> Result<()> {
    let on_terminal = std::io::stdout().is_terminal();
    loop {
        let status = Status::read(config)?;
        report::stdout(if json {
            report::json(&status)
                .lines()
                .map(str::trim_start)
                .collect::<String>()
                + "\n"
        } else {
            let table = table::render(&status, Style::for_stdout());
            if on_terminal {
                format!("\x1b[H\x1b[2J{table}")
            } else {
                table + "\n"
            }
        })?;
        std::thread::sleep(pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    /// The first cell of each row of the page's first table.
    fn rows(page: &str) -> Vec<(&str, &str)> {
        let table = page
            .lines()
            .skip_while(|line| !line.starts_with("|-"))
            .skip(1)
            .take_while(|line| line.starts_with('|'));
        table
            .map(|row| (row.split('`').nth(1).unwrap(), row))
            .collect()
    }

    fn names(page: &str) -> Vec<&str> {
        rows(page).into_iter().map(|(name, _)| name).collect()
    }

    #[test]
    fn the_docs_list_every_annotation() {
        assert_eq!(
            names(include_str!("../../docs/annotations.md")),
            request::KEYS.map(|key| format!("tfgpu.{key}"))
        );
    }

    #[test]
    fn the_docs_and_the_packaged_file_give_every_config_key_and_its_default() {
        let page = include_str!("../../docs/configuration.md");
        assert_eq!(names(page), config::KEYS);
        let default = |(key, row): (&str, &str)| {
            Some(format!(
                "{key} = {}\n",
                row.strip_suffix("` |")?.rsplit('`').next()?
            ))
        };
        let documented: String = rows(page).into_iter().filter_map(default).collect();
        let packaged = include_str!("../../packaging/config.toml");
        assert!(
            documented
                .lines()
                .all(|line| packaged.contains(&format!("#{line}\n")))
        );
        assert_eq!(
            documented.lines().count(),
            config::KEYS.len() - 2,
            "only runtime and quota have no value"
        );
        for text in [&documented, packaged] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            assert_eq!(Config::load(Some(file.path())), Ok(Config::default()));
        }
    }

    #[test]
    fn the_docs_list_every_command_with_its_flags() {
        let (cli, rows) = (Cli::command(), rows(include_str!("../../docs/commands.md")));
        let commands: Vec<_> = cli
            .get_subcommands()
            .filter(|command| !command.is_hide_set())
            .collect();
        assert_eq!(commands.len(), rows.len());
        for (command, (usage, _)) in commands.into_iter().zip(rows) {
            assert_eq!(usage.split(' ').next(), Some(command.get_name()));
            let documented: BTreeSet<&str> = usage
                .split([' ', '[', ']'])
                .filter_map(|word| word.strip_prefix("--"))
                .filter(|flag| !flag.is_empty())
                .collect();
            let flags = command
                .get_arguments()
                .filter_map(|argument| argument.get_long());
            let (request, own): (BTreeSet<&str>, BTreeSet<&str>) =
                flags.partition(|flag| request::KEYS.contains(flag));
            assert_eq!(
                (documented, usage.contains("REQUEST")),
                (own, !request.is_empty()),
                "{usage}"
            );
        }
    }
}
