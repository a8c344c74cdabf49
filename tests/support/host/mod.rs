//! A simulated host in a temporary folder: driver, nodes, config and ledger.

mod extras;
mod jobs;
mod monitoring;
mod using;

use super::driver::{VERSION, compile, stand_in};
use super::{Layout, Quirk, Run, Scenario, TFGPU, Terminal, Version};
use super::{command, write, write_program};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// The major number of the simulated nodes. No driver owns it, so opening an allowed node fails
/// with ENXIO, and opening a forbidden one fails with EPERM.
pub const MAJOR: u64 = 120;
/// A lease is a record in the ledger, and a directory of files for its workload.
pub const FILES_PER_LEASE: usize = 2;
/// A job has its lock's file too.
pub const FILES_PER_JOB: usize = FILES_PER_LEASE + 1;

pub struct Host {
    folder: tempfile::TempDir,
    pub nvml_folder: PathBuf,
    pub scenario: Scenario,
    config: PathBuf,
    /// The program that `tfgpu` runs.
    program: PathBuf,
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
        Self::new(gpus).playing_cuda()
    }

    pub fn playing_cuda(self) -> Self {
        let mut host = Self {
            has_cuda: true,
            ..self
        };
        let listing = host.nvml_folder.join("nvidia-smi.csv");
        write_program(
            host.path("driver/usr/bin/nvidia-smi"),
            &format!(
                "#!/bin/sh\n[ \"$1\" != --query-gpu=uuid,memory.total ] || exec {:?} \"$1\"\nexec /bin/cat {listing:?}",
                host.path("smi")
            ),
        );
        command("cp")
            .arg(compile("stand-in/smi.c", ""))
            .arg(host.path("smi"))
            .ok();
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

    /// Like `installed`, but it starts with the released version, and runs whichever is installed.
    pub fn upgradable(gpus: u32) -> Self {
        let host = Self {
            config: "/etc/tfgpu/config.toml".into(),
            program: "/usr/bin/tfgpu".into(),
            ..Self::new(gpus)
        };
        Version::Released.install();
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
        fs::set_permissions(terminal.path(), Permissions::from_mode(0o666)).unwrap();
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

    /// Creates the ledger as the package does, so that every user can write it.
    pub fn open_ledger_to_all(&self) {
        command("install -d -m 1777").arg(self.path("state")).ok();
    }

    pub fn config_path(&self) -> &Path {
        &self.config
    }

    /// Writes the config file, ending with `extra`.
    pub fn configure(&self, extra: &str) {
        let paths = [
            ("state_dir", "state"),
            ("data_dir", "data"),
            ("driver_root", "driver"),
            ("syslog", "syslog"),
            ("cgroup_root", "cgroup"),
        ];
        let lines: String = paths
            .iter()
            .map(|(key, path)| format!("{key} = {:?}\n", self.path(path)))
            .collect();
        write(&self.config, lines + extra);
    }

    /// Takes a key such as `state_dir` out of the config file, so that it is as on a real host.
    pub fn use_default(&self, key: &str) {
        assert!(super::engines::is_isolated());
        let config = super::read(&self.config);
        let lines = config.lines().filter(|line| !line.starts_with(key));
        write(&self.config, Vec::from_iter(lines).join("\n"));
    }

    /// Changes the scenario. A program that is running sees the change at its next `nvmlInit`.
    pub fn change(&mut self, change: impl FnOnce(&mut Scenario)) {
        change(&mut self.scenario);
        self.replace(
            &self.nvml_folder.join("nvml.scenario"),
            self.scenario_text(),
        );
        self.list_in_kernel();
        if self.has_cuda {
            self.install_with_scenario("libcuda.c", "libcuda");
            self.install_with_scenario("nvml.c", "libnvidia-ml");
            write(
                self.nvml_folder.join("nvidia-smi.csv"),
                self.scenario.smi_listing(),
            );
        }
    }

    /// Installs a library that has the scenario as its last bytes, so that it works in a container.
    fn install_with_scenario(&self, source: &str, name: &str) {
        let library = fs::read(stand_in(source, &format!("{name}.so.1"))).unwrap();
        let path = self.nvml_folder.join(format!("{name}.so.{VERSION}"));
        self.replace(
            &path,
            [library, vec![0], self.scenario_text().into_bytes()].concat(),
        );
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
    fn replace(&self, path: &Path, content: impl AsRef<[u8]>) {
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

    /// Sets who computes on a GPU: each process's PID, and its utilisation.
    pub fn set_work(&mut self, index: usize, work: &[(u32, u32)]) {
        self.change(|scenario| scenario.cards[index].work = work.to_vec());
    }

    /// Gives the host cgroup v2, as a plain tree of files, with the driver on the back end `misc` or `dmem`.
    pub fn offer_hard_limits(&mut self, back_end: &'static str) {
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

    /// Each hard limit that was set, as `UUID CGROUP SOFT HARD`.
    pub fn hard_limits(&self) -> Vec<String> {
        let caps = fs::read_to_string(self.nvml_folder.join("nvml.caps")).unwrap_or_default();
        caps.lines().map(str::to_owned).collect()
    }

    /// Makes NVML lack a symbol, as an older driver's does.
    pub fn withhold(&self, symbol: &str) {
        self.rename_export("libnvidia-ml", symbol, &symbol.replacen('n', "x", 1));
    }

    /// The new name must be as long as the old. It is listed, but the loader cannot find it.
    pub fn rename_export(&self, library: &str, old: &str, new: &str) {
        let path = self.nvml_folder.join(format!("{library}.so.{VERSION}"));
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes
            .windows(old.len())
            .position(|name| name == old.as_bytes())
            .unwrap();
        bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
        fs::write(path, bytes).unwrap();
    }

    /// Gives the driver another version, with its libraries under that version too.
    pub fn upgrade_driver(&mut self, version: &str) {
        self.driver_quirk(Quirk::DriverVersion(version.into()));
        for file in fs::read_dir(&self.nvml_folder).unwrap().map(Result::unwrap) {
            let name = file.file_name().into_string().unwrap();
            if let Some(stem) = name.strip_suffix(VERSION) {
                let upgraded = self.nvml_folder.join(format!("{stem}{version}"));
                fs::rename(file.path(), &upgraded).unwrap();
                symlink(upgraded.file_name().unwrap(), file.path()).unwrap();
            }
        }
        let listing = self.nvml_folder.join("nvidia-smi.csv");
        write(
            listing,
            self.scenario.smi_listing().replace(VERSION, version),
        );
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
}
