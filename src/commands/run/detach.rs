//! `tfgpu run --detach`. A keeper in the background starts the job, and records its exit code.

use super::progress::{News, Progress};
use crate::commands::output::{self, Exit};
use crate::error::{Context, Error, Result};
use crate::host::logging::{self, OrLog};
use crate::host::{background, files};
use crate::ledger::detached::{DetachedJob, Recorder};
use crate::model::lease::LeaseId;
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, dup2_stderr, dup2_stdout, setpgid};
use std::io::{self, BufRead, BufReader, IsTerminal, PipeWriter};
use std::os::fd::AsFd;

/// Returns once the job has its room or its place, or has been refused. `start` becomes the command.
pub fn run(id: &LeaseId, start: impl FnOnce(Progress) -> Result<Exit>) -> Result<Exit> {
    let job = DetachedJob::of(id)?;
    let Some(news) = launch(&job, start).inspect_err(|_| job.remove())? else {
        return report_refusal(&job);
    };
    if news.is_warning || io::stderr().is_terminal() {
        logging::notice(news.text);
    }
    output::print(format!("{id}\n"))?;
    Ok(Exit::Success)
}

/// Returns the job's first news, unless it ended with none.
fn launch(job: &DetachedJob, start: impl FnOnce(Progress) -> Result<Exit>) -> Result<Option<News>> {
    let doing = "start the job in the background";
    let recorder = job.create()?;
    let (reader, writer) = io::pipe().context(doing)?;
    let pipe = files::above_standard_streams(writer).context(doing)?;
    let kept = [recorder.output.as_fd(), recorder.exit.as_fd(), pipe.as_fd()];
    background::spawn(&kept, || keep(&recorder, &pipe, start))?;
    drop(pipe);
    drop(recorder);

    // The keeper has the pipe open for as long as it lives, so the news ends at its line's end.
    let Some(line) = BufReader::new(reader).lines().next() else {
        return Ok(None);
    };
    serde_json::from_str(&line.context(doing)?).context(doing)
}

fn keep(recorder: &Recorder, pipe: &PipeWriter, start: impl FnOnce(Progress) -> Result<Exit>) {
    let code = background::run_child(|| {
        let progress = prepare_job(recorder, pipe).context("prepare the job");
        output::exit_code(progress.and_then(start))
    });
    if let Some(code) = code.or_log("run the job") {
        recorder
            .record_exit(code)
            .or_log("record the job's exit code");
    }
}

fn prepare_job(recorder: &Recorder, pipe: &PipeWriter) -> io::Result<Progress> {
    dup2_stdout(&recorder.output)?;
    dup2_stderr(&recorder.output)?;
    // A job that signals its own process group must not reach its keeper.
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    SigSet::empty().thread_set_mask()?;
    Ok(Progress::Launcher(pipe.try_clone()?))
}

/// A job that never had room or a place leaves nothing behind. What it printed is the reason.
fn report_refusal(job: &DetachedJob) -> Result<Exit> {
    let code = job.wait_for_exit();
    let said = job
        .open_output()
        .and_then(|file| io::read_to_string(file).context("read the job's output"));
    job.remove();
    let Some(code) = code? else {
        return Err(
            Error::host("the job could not be started in the background").with_remedy(
                "check your limit on processes, and the free space in your home directory",
            ),
        );
    };
    logging::stderr(said?.trim_end());
    Ok(Exit::Code(code))
}
