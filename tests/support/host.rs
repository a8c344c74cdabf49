//! A simulated host in a temporary folder: driver, nodes, config and ledger.

use super::driver::{VERSION, compile};
use super::{Background, Layout, Outcome, Quirk, Run, Scenario, TFGPU, Terminal, Version};
use super::{column, env_of, items, json, read, sleeper, spec, until, write, write_program};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use serde_json::Value;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The major number of the simulated nodes. No driver owns it, so opening an allowed node fails
/// with ENXIO, and opening a forbidden one fails with EPERM.
pub const MAJOR: u64 = 120;
/// A lease is a record in the ledger, and a directory of files for its workload.
pub const FILES_PER_LEASE: usize = 2;

pub struct Host {
    folder: tempfile::TempDir,
    pub nvml_folder: PathBuf,
    pub scenario: Scenario,
    config: PathBuf,
    /// The program that `tfgpu` runs.
    program: PathBuf,
    /// The released program rejects the config key `cgroup_root`.
    sets_cgroup_root: bool,
    has_cuda: bool,
    /// Without root, links to these terminals stand in for nodes.
    terminals: Vec<Terminal>,
}

impl Host {
    pub fn new(gpus: u32) -> Self {
        Self::with_layout(gpus, Layout::Ubuntu)
    }

    pub fn with_layout(gpus: u32, layout: Layout) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let nvml_folder = layout.install(&folder.path().join("driver"));
        let config = folder.path().join("config.toml");
        let mut host = Self {
            folder,
            nvml_folder,
            scenario: Scenario::idle(gpus),
            config,
            program: TFGPU.into(),
            sets_cgroup_root: true,
            has_cuda: false,
            terminals: Vec::new(),
        };
        fs::create_dir(host.path("driver/dev")).unwrap();
        host.make_node("nvidiactl", MAJOR, 255);
        host.make_node("nvidia-uvm", MAJOR + 1, 0);
        host.make_node("nvidia-uvm-tools", MAJOR + 1, 1);
        for minor in 0..gpus.max(2) {
            host.make_node(&format!("nvidia{minor}"), MAJOR, minor.into());
        }
        host.change(|_| {});
        host.configure("");
        host
    }

    /// A host whose libcuda and `nvidia-smi` play the scenario too.
    pub fn with_cuda(gpus: u32) -> Self {
        let mut host = Self {
            has_cuda: true,
            ..Self::new(gpus)
        };
        let listing = host.nvml_folder.join("nvidia-smi.csv");
        write_program(
            host.path("driver/usr/bin/nvidia-smi"),
            &format!("#!/bin/sh\nexec /bin/cat {listing:?}"),
        );
        host.change(|_| {});
        host
    }

    /// A host whose config and programs are where a package puts them. Only for an isolated test.
    pub fn installed(gpus: u32) -> Self {
        assert!(super::engines::is_isolated());
        let host = Self {
            config: "/etc/tfgpu/config.toml".into(),
            ..Self::new(gpus)
        };
        host.configure("");
        Version::New.install();
        host
    }

    /// Like `installed`, but its config suits either version, and it runs whichever is installed.
    pub fn upgradable(gpus: u32, version: Version) -> Self {
        let host = Self {
            config: "/etc/tfgpu/config.toml".into(),
            program: "/usr/bin/tfgpu".into(),
            sets_cgroup_root: false,
            ..Self::new(gpus)
        };
        version.install();
        host.configure("");
        host
    }

    fn make_node(&mut self, name: &str, major: u64, minor: u64) {
        let path = self.path("driver/dev").join(name);
        if mknod(&path, SFlag::S_IFCHR, Mode::empty(), makedev(major, minor)).is_ok() {
            fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
            return;
        }
        let terminal = Terminal::open();
        symlink(terminal.path(), path).unwrap();
        self.terminals.push(terminal);
    }

    /// The major and minor of a node such as `/dev/nvidia0`.
    pub fn numbers(&self, node: &str) -> (u32, u32) {
        let number = self
            .path(&format!("driver{node}"))
            .metadata()
            .unwrap()
            .rdev();
        (rustix::fs::major(number), rustix::fs::minor(number))
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn config_path(&self) -> &Path {
        &self.config
    }

    /// Writes the config file, ending with `extra`.
    pub fn configure(&self, extra: &str) {
        let mut paths = vec![
            ("state_dir", "state"),
            ("data_dir", "data"),
            ("driver_root", "driver"),
            ("syslog", "syslog"),
        ];
        if self.sets_cgroup_root {
            paths.push(("cgroup_root", "cgroup"));
        }
        let lines: String = paths
            .iter()
            .map(|(key, path)| format!("{key} = {:?}\n", self.path(path)))
            .collect();
        write(&self.config, lines + extra);
    }

    /// Changes the scenario. A program that is running sees the change at its next `nvmlInit`.
    pub fn change(&mut self, change: impl FnOnce(&mut Scenario)) {
        change(&mut self.scenario);
        self.replace(
            &self.nvml_folder.join("nvml.scenario"),
            &self.scenario_text(),
        );
        self.list_in_kernel();
        if self.has_cuda {
            let library = fs::read(compile(
                "libcuda.c",
                "-shared -fPIC -Wl,-soname,libcuda.so.1",
            ))
            .unwrap();
            let with_scenario = [library, vec![0], self.scenario_text().into_bytes()].concat();
            write(
                self.nvml_folder.join(format!("libcuda.so.{VERSION}")),
                with_scenario,
            );
            write(
                self.nvml_folder.join("nvidia-smi.csv"),
                self.scenario.smi_listing(),
            );
        }
    }

    pub fn scenario_text(&self) -> String {
        let folder = self.nvml_folder.display();
        let dev = self.path("driver/dev");
        format!(
            "folder {folder}\ndev {}\n{}",
            dev.display(),
            self.scenario.text()
        )
    }

    /// Updates the kernel module's list of GPUs in place, so that a reader never misses a GPU.
    fn list_in_kernel(&self) {
        let folder = self.path("driver/proc/driver/nvidia/gpus");
        let list = self.scenario.kernel_list();
        fs::create_dir_all(&folder).unwrap();
        for gpu in fs::read_dir(&folder).unwrap().map(Result::unwrap) {
            if !list.iter().any(|(address, _)| gpu.file_name() == **address) {
                fs::remove_dir_all(gpu.path()).unwrap();
            }
        }
        for (address, information) in list {
            fs::create_dir_all(folder.join(&address)).unwrap();
            self.replace(&folder.join(address).join("information"), &information);
        }
    }

    /// Replaces a file by rename, so that no reader sees half of it.
    fn replace(&self, path: &Path, content: &str) {
        write(self.path("unfinished"), content);
        fs::rename(self.path("unfinished"), path).unwrap();
    }

    /// Gives one GPU a quirk.
    pub fn quirk(&mut self, index: usize, quirk: Quirk) {
        self.change(|scenario| scenario.cards[index].quirks.push(quirk));
    }

    /// Gives the whole driver a quirk.
    pub fn driver_quirk(&mut self, quirk: Quirk) {
        self.change(|scenario| scenario.quirks.push(quirk));
    }

    /// Takes away a GPU's quirks.
    pub fn heal(&mut self, index: usize) {
        self.change(|scenario| scenario.cards[index].quirks.clear());
    }

    /// Sets who uses a GPU: each process's PID, and its MiB.
    pub fn set_processes(&mut self, index: usize, processes: &[(u32, u64)]) {
        self.change(|scenario| scenario.cards[index].processes = processes.to_vec());
    }

    /// Gives the host cgroup v2, as a plain tree of files, with the driver on the back end `misc` or `dmem`.
    pub fn offer_caps(&mut self, back_end: &'static str) {
        self.driver_quirk(Quirk::CapsThrough(back_end));
        self.make_cgroup("", &format!("cpu {back_end}"));
        if back_end == "dmem" {
            write(
                self.path("cgroup/dmem.capacity"),
                "nvidia/0000:10:00.0/vidmem 85899345920\n",
            );
        }
    }

    /// Creates a cgroup and its ancestors as crun leaves them, with no controller enabled. A plain
    /// tree of files cannot react to a write, so the cgroup lists `controllers` from the start.
    pub fn make_cgroup(&self, cgroup: &str, controllers: &str) -> PathBuf {
        let root = self.path("cgroup");
        let leaf = self.path(format!("cgroup{cgroup}").as_str());
        for folder in leaf
            .ancestors()
            .take_while(|folder| folder.starts_with(&root))
        {
            for (name, text) in [
                ("controllers", controllers),
                ("subtree_control", ""),
                ("procs", ""),
            ] {
                let file = folder.join(format!("cgroup.{name}"));
                if !file.exists() {
                    write(file, text);
                }
            }
        }
        leaf
    }

    /// Each cap that was set, as `UUID CGROUP SOFT HARD`.
    pub fn caps(&self) -> Vec<String> {
        let caps = fs::read_to_string(self.nvml_folder.join("nvml.caps")).unwrap_or_default();
        caps.lines().map(str::to_owned).collect()
    }

    /// Makes NVML lack a symbol, as an older driver's does.
    pub fn withhold(&self, symbol: &str) {
        let path = self.nvml_folder.join(format!("libnvidia-ml.so.{VERSION}"));
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes
            .windows(symbol.len())
            .position(|name| name == symbol.as_bytes())
            .unwrap();
        bytes[at] = b'x';
        fs::write(path, bytes).unwrap();
    }

    /// The calls since the last look, such as `nvmlDeviceGetName 3`. They are logged only
    /// under `Quirk::LogsCalls`.
    pub fn nvml_calls(&self) -> Vec<String> {
        let path = self.nvml_folder.join("nvml.calls");
        let calls = fs::read_to_string(&path).unwrap_or_default();
        write(path, "");
        calls.lines().map(str::to_owned).collect()
    }

    pub fn uuid(&self, index: usize) -> &str {
        &self.scenario.cards[index].uuid
    }

    pub fn node(&self, index: usize) -> String {
        format!("/dev/nvidia{}", self.scenario.cards[index].minor)
    }

    fn index_of(&self, uuid: &str) -> usize {
        let cards = &self.scenario.cards;
        cards.iter().position(|card| card.uuid == uuid).unwrap()
    }

    /// The indices of the GPUs in a list like `TFGPU_GPUS`.
    pub fn indices(&self, uuids: &str) -> Vec<usize> {
        uuids
            .split(',')
            .filter(|uuid| !uuid.is_empty())
            .map(|uuid| self.index_of(uuid))
            .collect()
    }

    /// A command for any program, which passes this host's config on to tfgpu.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>, words: &str) -> Command {
        let mut command = Command::new(program);
        command.env("TFGPU_CONFIG", &self.config).words(words);
        command
    }

    pub fn tfgpu(&self, words: &str) -> Command {
        self.program(&self.program, words)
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

    /// The number of entries in the ledger's directory.
    pub fn ledger_files(&self) -> usize {
        fs::read_dir(self.path("state")).map_or(0, Iterator::count)
    }
}
