//! Hosts on which the capping library is on, and CUDA programs to run there.

use super::driver::{compile, stand_in};
use super::selftest::selftest;
use super::{Host, MIB, Run, tool};
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use tempfile::NamedTempFile;

/// What the stand-in's context takes.
pub const CONTEXT_MIB: u64 = 530;

/// The most that all processes together have had on the first GPU.
pub fn peak_mib(host: &Host) -> u64 {
    let table = std::fs::read(host.nvml_folder.join("cuda.use")).unwrap();
    u64::from_ne_bytes(*table.first_chunk().unwrap()) / MIB
}

/// A host that uses the library with no proof.
pub fn capping_host(gpus: u32) -> Host {
    let host = Host::with_cuda(gpus);
    host.configure("enforce = 'library'");
    host
}

/// `tfgpu run`, on a host whose loader knows where the driver is.
pub fn job(host: &Host, flags: &str) -> Command {
    let mut command = host.tfgpu(&format!("run {flags} --"));
    command.env("LD_LIBRARY_PATH", &host.nvml_folder);
    command
}

/// The program of `tests/cuda/client.c`.
pub fn client() -> PathBuf {
    compile("cuda/client.c", "")
}

/// A job that runs the client with these steps.
pub fn client_job(host: &Host, flags: &str, steps: &str) -> Command {
    let mut command = job(host, flags);
    command.arg(client()).words(steps);
    command
}

/// NVIDIA's own libcudart, of CUDA 12 or 13.
pub fn real_runtime(release: u32) -> PathBuf {
    let package = if release == 12 {
        "cuda_runtime"
    } else {
        "cu13"
    };
    tool(&format!(
        "cuda{release}/lib/python3.12/site-packages/nvidia/{package}/lib/libcudart.so.{release}"
    ))
}

/// `selftest --save`, with a CUDA runtime that runs on the stand-in.
pub fn saving_selftest(host: &Host) -> Command {
    let mut command = selftest(host);
    command
        .words("--save --cuda-runtime")
        .arg(stand_in("cudart.c", "libcudart.so.12"));
    command
}

/// A client that takes one step at a time, as a notebook does. Dropping it ends its input, and so the client.
pub struct Notebook {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
    complaints: NamedTempFile,
}

impl Notebook {
    /// A job, once it has a context on its first GPU.
    #[track_caller]
    pub fn job(host: &Host, flags: &str) -> Self {
        Self::start(client_job(host, flags, ""))
    }

    /// `command` runs the client, and passes its input on.
    #[track_caller]
    pub fn start(mut command: Command) -> Self {
        let complaints = NamedTempFile::new().unwrap();
        command
            .arg("typed")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command
            .stderr(complaints.reopen().unwrap())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut notebook = Self {
            child,
            answers,
            complaints,
        };
        assert_eq!(
            notebook.step("gpu=0"),
            "context: granted",
            "{}",
            notebook.stderr()
        );
        notebook
    }

    pub fn begin(&mut self, step: &str) {
        drop(writeln!(self.child.stdin.as_ref().unwrap(), "{step}"));
    }

    /// What the step that has begun prints. It is empty if the client has ended.
    pub fn answer(&mut self) -> String {
        let lines = self.answers.by_ref().map(Result::unwrap);
        Vec::from_iter(lines.take_while(|line| line != "done")).join("\n")
    }

    pub fn step(&mut self, step: &str) -> String {
        self.begin(step);
        self.answer()
    }

    /// Whether it is granted.
    #[track_caller]
    pub fn takes(&mut self, mib: u64) -> bool {
        let answer = self.step(&format!("take={mib}"));
        assert!(
            answer.ends_with("granted") || answer.ends_with("refused"),
            "{answer}{}",
            self.stderr()
        );
        answer.ends_with("granted")
    }

    pub fn stderr(&self) -> String {
        super::read(self.complaints.path())
    }

    pub fn kill(mut self) {
        self.child.kill().unwrap();
    }
}

impl Drop for Notebook {
    fn drop(&mut self) {
        drop(self.child.wait());
    }
}

/// The present size of the first share of the lease with this name.
#[track_caller]
pub fn size_mib(host: &Host, name: &str) -> u64 {
    let leases = host.leases();
    let lease = leases.iter().find(|lease| lease["name"] == name).unwrap();
    lease["gpus"][0]["share_bytes"].as_u64().unwrap() / MIB
}

/// A host whose sessions have their libraries.
pub fn session_host(gpus: u32) -> Host {
    let host = capping_host(gpus);
    host.tfgpu("selftest --renew").ok();
    host
}

/// A program with the environment of a login session, and nothing of tfgpu's in front of it.
pub fn in_session(host: &Host, program: impl AsRef<std::ffi::OsStr>, words: &str) -> Command {
    let path = std::env::join_paths([host.path("data/session/lib"), host.nvml_folder.clone()]);
    let mut command = host.program(program, words);
    command.env("LD_LIBRARY_PATH", path.unwrap());
    command
}

/// The client as a bare program, with these steps.
pub fn bare(host: &Host, steps: &str) -> Command {
    let mut command = in_session(host, client(), steps);
    command.arg0("client");
    command
}

/// What the client's step `list` prints for these GPUs.
pub fn listing(host: &Host, gpus: &[usize]) -> String {
    gpus.iter()
        .map(|gpu| format!("{:.8}\n", host.uuid(*gpu)))
        .collect()
}
