//! Running tfgpu on a simulated host, and reading its ledger.

use super::Host;
use crate::support::{
    Background, Outcome, Run, column, env_of, items, json, read, sleeper, spec, until, write,
    write_program,
};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

impl Host {
    /// A command for any program, which passes this host's config on to tfgpu.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>, words: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env("TFGPU_CONFIG", &self.config)
            .env("XDG_STATE_HOME", self.path("home-state"))
            .env_remove("CUDA_VISIBLE_DEVICES")
            .words(words);
        command
    }

    pub fn tfgpu(&self, words: &str) -> Command {
        self.program(&self.program, words)
    }

    /// `tfgpu doctor`, kept away from the engines of the machine that runs the tests.
    pub fn doctor(&self) -> Command {
        let mut doctor = self.tfgpu("doctor --root");
        doctor.arg(self.path(""));
        doctor
    }

    /// Writes a bundle for a runtime, and returns its directory.
    pub fn bundle(&self, spec: &Value) -> PathBuf {
        write(self.path("bundle/config.json"), spec.to_string());
        self.path("bundle")
    }

    pub fn precreate(&self, spec: &Value) -> Outcome {
        self.tfgpu("hook precreate").feed(&spec.to_string())
    }

    /// Sends Podman's spec with this request through the hook.
    pub fn ask(&self, request: &str) -> Outcome {
        self.precreate(&spec("podman-5", request))
    }

    /// Like `ask`, for a request that must succeed. Returns the edited spec.
    #[track_caller]
    pub fn grant(&self, request: &str) -> Value {
        json(&self.ask(request).ok())
    }

    /// The indices of the GPUs that a request gets.
    #[track_caller]
    pub fn chosen(&self, request: &str) -> Vec<usize> {
        self.indices(env_of(&self.grant(request), "TFGPU_GPUS").unwrap())
    }

    /// Runs the hook that tfgpu added at `stage`, as a runtime would.
    pub fn run_hook(&self, spec: &Value, stage: &str, container: &str, pid: u32) -> Outcome {
        self.start_hook(spec, stage, container, pid).finish()
    }

    pub fn start_hook(&self, spec: &Value, stage: &str, container: &str, pid: u32) -> Background {
        let hook = items(&spec["hooks"][stage]).last().unwrap();
        let state = serde_json::json!({
            "ociVersion": "1.0.2",
            "id": container,
            "status": "creating",
            "pid": pid,
            "bundle": "/",
        });
        let arguments = items(&hook["args"])[1..]
            .iter()
            .map(|word| word.as_str().unwrap());
        Command::new(hook["path"].as_str().unwrap())
            .args(arguments)
            .env_clear()
            .start(&state.to_string())
    }

    /// A granted request, bound to a process that stands in for its container.
    #[track_caller]
    pub fn start(&self, request: &str) -> (Value, Background) {
        let spec = self.grant(request);
        let process = sleeper();
        self.run_hook(&spec, "createRuntime", "container", process.pid())
            .ok();
        (spec, process)
    }

    /// A job that sleeps, once it has its share or its place in the queue.
    #[track_caller]
    pub fn job(&self, flags: &str) -> Background {
        let mut job = self.tfgpu(&format!("run {flags} sleep 600")).start("");
        until("the job is in the ledger", || {
            assert!(job.is_running(), "{:?}", job.said());
            let status = self.status();
            items(&status["leases"])
                .iter()
                .chain(items(&status["waiters"]))
                .any(|entry| entry["pid"] == job.pid())
        });
        job
    }

    /// A program that prints its PID, and stays until `finish_work` is called or the host is dropped.
    pub fn work(&self) -> PathBuf {
        let path = self.path("work");
        if !path.exists() {
            let script = "#!/bin/sh\necho $$\nwhile [ -e \"$0\" ]; do sleep 0.05; done\n";
            write_program(&path, script);
        }
        path
    }

    pub fn finish_work(&self) {
        fs::remove_file(self.path("work")).unwrap();
    }

    /// Starts `work` as a detached job, and returns its ID.
    #[track_caller]
    pub fn detach(&self, flags: &str) -> String {
        let mut job = self.tfgpu(&format!("run --detach {flags}"));
        job.arg(self.work()).ok().trim().to_owned()
    }

    /// The ID of the lease or the waiter with this name.
    #[track_caller]
    pub fn id_of(&self, name: &str) -> String {
        let status = self.status();
        let mut all = items(&status["leases"])
            .iter()
            .chain(items(&status["waiters"]));
        let found = all.find(|entry| entry["name"] == name).unwrap();
        found["id"].as_str().unwrap().to_owned()
    }

    /// A file of the folder that the spec mounts.
    pub fn mounted(&self, spec: &Value, name: &str) -> PathBuf {
        let mount = items(&spec["mounts"])
            .iter()
            .find(|mount| mount["destination"] == "/run/tfgpu")
            .unwrap();
        Path::new(mount["source"].as_str().unwrap()).join(name)
    }

    pub fn record_path(&self, spec: &Value) -> PathBuf {
        self.path(&format!(
            "state/{}.lease",
            env_of(spec, "TFGPU_LEASE").unwrap()
        ))
    }

    pub fn edit_record(&self, spec: &Value, edit: impl FnOnce(&mut Value)) {
        let mut record = json(&read(self.record_path(spec)));
        edit(&mut record);
        write(self.record_path(spec), record.to_string());
    }

    pub fn status(&self) -> Value {
        json(&self.tfgpu("status --json").run().stdout)
    }

    pub fn leases(&self) -> Vec<Value> {
        items(&self.status()["leases"]).to_vec()
    }

    /// The names of the jobs in the queue, in order.
    pub fn waiters(&self) -> Vec<String> {
        self.names_in("waiters")
    }

    /// The names of the leases, oldest first.
    pub fn lease_names(&self) -> Vec<String> {
        self.names_in("leases")
    }

    fn names_in(&self, list: &str) -> Vec<String> {
        let status = self.status();
        let names = column(&status[list], "name");
        names.into_iter().map(str::to_owned).collect()
    }

    /// Each GPU's state: `ready`, `cordoned` or `unusable`.
    pub fn gpu_states(&self) -> Vec<String> {
        let status = self.status();
        let states = column(&status["gpus"], "state");
        states.into_iter().map(str::to_owned).collect()
    }

    /// The same as `ledger_files`, without the records that are kept in case a container restarts.
    pub fn ledger_files_but_resting(&self) -> usize {
        let files = fs::read_dir(self.path("state"))
            .unwrap()
            .map(Result::unwrap);
        files
            .filter(|file| {
                file.path()
                    .extension()
                    .is_some_and(|kind| kind != "resting")
            })
            .count()
    }

    /// The number of entries in the ledger's directory.
    pub fn ledger_files(&self) -> usize {
        fs::read_dir(self.path("state")).map_or(0, Iterator::count)
    }
}
