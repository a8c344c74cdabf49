//! `tfgpu shell` and `tfgpu exec`, which run something where it has a share.

use super::command_line::{self, CommandLine};
use super::config_file::ConfigFile;
use super::flags::RequestFlags;
use super::output::Exit;
use super::run;
use crate::allocate::lookup::{self, Known};
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::logging::{self, OrLog};
use crate::host::{mark, programs};
use crate::jobs::{command, env};
use crate::ledger::Ledger;
use crate::model::holder::{Holder, Manager};
use crate::model::lease::{Lease, State};
use crate::model::snapshot::Entry;
use crate::model::units::Wait;
use crate::nvidia::cap_library::session::{ON_DEMAND, Session};
use crate::text::{counted, excerpt};
use crate::workload::{Env, LIBRARY_SEARCH};
use std::ffi::OsString;

#[derive(clap::Args)]
pub struct ShellArgs {
    /// If there is no room for the request, queue for up to this long
    #[arg(long, value_name = "TIME", value_parser = Wait::parse)]
    wait: Option<Wait>,
    #[command(flatten)]
    request: RequestFlags,
}

#[derive(clap::Args)]
pub struct ExecArgs {
    /// One of your running jobs, by name or ID
    #[arg(value_name = "JOB")]
    job: String,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn shell(args: ShellArgs, file: &ConfigFile) -> Result<Exit> {
    let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    let command = vec![shell.unwrap_or("/bin/sh".into())];
    if args.wait.is_some() || !args.request.is_empty() {
        let line = CommandLine {
            name: Some("shell".into()),
            command,
            request: args.request,
        };
        return run::in_foreground(&line, args.wait, file);
    }
    if let Some(outer) = env::outer_lease() {
        return Err(Error::request(format!(
            "this shell is in job {outer:.8}, whose share its programs get"
        ))
        .with_remedy("exit it first"));
    }
    let config = file.load()?;
    let session = Session::of(&config);
    if session.obstacle(&config).is_some() {
        Session::renew(&config).or_log("write the session's libraries");
    }
    if let Some(why) = session.obstacle(&config) {
        return Err(Error::host(format!("programs cannot take leases by themselves here, because {why}"))
            .with_remedy("ask for a share, as in tfgpu shell --memory 8GiB, or ask the admin to run tfgpu doctor"));
    }
    logging::notice(
        "until you exit this shell, each CUDA program gets a GPU and a share as it starts",
    );
    let edits = Env {
        prepend: vec![(
            LIBRARY_SEARCH.into(),
            session.libraries().display().to_string(),
        )],
        defaults: vec![(ON_DEMAND.0.into(), ON_DEMAND.1.into())],
        ..Env::default()
    };
    Ok(become_command(&command, &edits, &config))
}

pub fn exec(args: &ExecArgs, config: &Config) -> Result<Exit> {
    let ledger = Ledger::of(config);
    let entry = find_job(&args.job, &ledger)?;
    let edits = ledger.env_of(&entry.lease.id)?;
    command_line::leave_outer_job();
    mark::carry(entry.lease.mark)
        .map_err(std::io::Error::from)
        .context("join the job")?;
    // With the mark, this process keeps the lease alive, unless that has ended already.
    if ledger.living(&entry.lease.id).is_none() {
        return Err(not_running(&args.job));
    }
    Ok(become_command(&args.command, &edits, config))
}

fn become_command(words: &[OsString], edits: &Env, config: &Config) -> Exit {
    let Err(cause) = programs::exec(words, Some(&env::edited(edits, config)));
    Exit::Code(command::cannot_run(words[0].as_ref(), cause))
}

fn find_job(typed: &str, ledger: &Ledger) -> Result<Entry> {
    let is_running = |lease: &Lease| lease.state != State::Waiting;
    let ids = Known::read(ledger)?.find_leases(typed, is_running)?;
    let mut found = Vec::from_iter(ids.iter().filter_map(|id| ledger.living(id)));
    found.retain(|entry| is_running(&entry.lease));
    if found.len() > 1 {
        let summary = format!(
            "{} names {}",
            excerpt(typed),
            counted(found.len(), "running job")
        );
        return Err(Error::request(summary).with_remedy("give the ID of one, from tfgpu status"));
    }
    let entry = found.pop().ok_or_else(|| not_running(typed))?;
    if entry.lease.holder() != Holder::Job {
        return Err(is_container(&entry));
    }
    // Its directory is its user's, and could give root any environment.
    if !entry.own {
        return Err(
            Error::request(format!("{} is another user's", lookup::describe(&entry)))
                .with_remedy("run this as that user"),
        );
    }
    Ok(entry)
}

fn not_running(typed: &str) -> Error {
    Error::request(format!("{} is not running", excerpt(typed)))
        .with_remedy("tfgpu jobs shows what has become of it")
}

fn is_container(entry: &Entry) -> Error {
    let engine = match entry.lease.holder() {
        Holder::Container(Manager::Docker) => "docker",
        Holder::Pod => "kubectl",
        _ => "podman",
    };
    Error::request(format!("{} is a container", lookup::describe(entry))).with_remedy(format!(
        "use {engine} exec, whose command gets the same share"
    ))
}
