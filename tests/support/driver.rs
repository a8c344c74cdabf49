//! The simulated driver: its libraries, and the scenario that the stand-in NVML plays.

use super::mig::MigDevice;
use super::{MIB, Quirk, Run, command, read, repo, write, write_program};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, os::unix::fs::symlink};

pub const VERSION: &str = "580.95.05";
pub const TRIPLET: &str = if cfg!(target_arch = "aarch64") {
    "aarch64-linux-gnu"
} else {
    "x86_64-linux-gnu"
};
/// The default GPU's capacity, in MiB.
pub const CAPACITY: u64 = 81_080;
/// The share that `fraction=0.25` gets of the default GPU.
pub const QUARTER_MIB: u64 = CAPACITY / 4;
/// The PID of a process that is always alive, and belongs to no lease.
pub const OUTSIDER: u32 = 1;
/// What the driver keeps of every GPU, in MiB.
pub const RESERVED: u64 = 840;
/// The PCI bus of GPU 0. Each later GPU is on the next bus.
const FIRST_BUS: usize = 16;

/// Each library's name, and its SONAME's number where that is not the driver's version.
pub const LIBRARIES: [(&str, &str); 19] = [
    ("libcuda", "1"),
    ("libnvidia-ptxjitcompiler", "1"),
    ("libnvidia-nvvm", "4"),
    ("libcudadebugger", "1"),
    ("libnvcuvid", "1"),
    ("libnvoptix", "1"),
    ("libnvidia-allocator", "1"),
    ("libnvidia-cfg", "1"),
    ("libnvidia-encode", "1"),
    ("libnvidia-fbc", "1"),
    ("libnvidia-ngx", "1"),
    ("libnvidia-opencl", "1"),
    ("libnvidia-opticalflow", "1"),
    ("libEGL_nvidia", "0"),
    ("libGLX_nvidia", "0"),
    ("libnvidia-eglcore", VERSION),
    ("libnvidia-glcore", VERSION),
    ("libnvidia-gpucomp", VERSION),
    ("libnvidia-tls", VERSION),
];

pub fn pci_address(index: usize) -> String {
    format!("0000:{:02x}:00.0", FIRST_BUS + index)
}

/// A C file's text, followed by that of each header of ours that it includes.
fn with_headers(source: &Path) -> String {
    let text = read(source);
    let mut all = text.clone();
    for header in text
        .lines()
        .filter_map(|line| line.strip_prefix("#include \""))
    {
        all += &read(source.with_file_name(header.trim_end_matches('"')));
    }
    all
}

/// Compiles a C file under `tests`, once for each content and set of flags.
pub fn compile(source: &str, flags: &str) -> PathBuf {
    let source = repo("tests").join(source);
    let mut key = DefaultHasher::new();
    (with_headers(&source), flags).hash(&mut key);
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("stand-in-{:x}", key.finish()));
    if !built.exists() {
        fs::create_dir_all(built.parent().unwrap()).unwrap();
        let folder = tempfile::tempdir_in(built.parent().unwrap()).unwrap();
        command("cc -O1 -Wall -Wextra -o")
            .arg(folder.path().join("out"))
            .arg(source)
            .words(flags)
            .arg("-ldl")
            .ok();
        fs::rename(folder.path().join("out"), &built).unwrap();
    }
    built
}

/// A library of `tests/stand-in`. As in NVIDIA's, its calls to itself stay inside it.
pub fn stand_in(source: &str, soname: &str) -> PathBuf {
    let flags = format!("-shared -fPIC -Wl,-Bsymbolic,-soname,{soname}");
    compile(&format!("stand-in/{source}"), &flags)
}

/// A shared library that says where it came from when `load` loads it.
pub fn library(soname: &str, origin: &str) -> PathBuf {
    compile(
        "stand-in/library.c",
        &format!("-shared -fPIC -Wl,-soname,{soname} -DORIGIN=\"{origin}\""),
    )
}

/// Where a distribution puts the driver's files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// Debian's layout for a flavour of the driver, such as `current`.
    Debian(&'static str),
    Ubuntu,
    Rhel,
    /// A driver under a prefix of its own, as on GKE.
    Prefix,
}

impl Layout {
    /// Installs the driver under `root`, and returns the directory of its NVML.
    pub fn install(self, root: &Path) -> PathBuf {
        write_program(
            root.join(self.smi()),
            "#!/bin/sh\necho stand-in nvidia-smi\n",
        );
        self.install_library(
            root,
            &stand_in("nvml.c", "libnvidia-ml.so.1"),
            "libnvidia-ml",
            "1",
        );
        for (name, number) in LIBRARIES {
            let built = library(&format!("{name}.so.{number}"), "host");
            self.install_library(root, &built, name, number);
        }
        if let Self::Debian(_) = self {
            let nvml = format!("{}/libnvidia-ml.so.1", self.library_folder());
            let usual_nvml = format!("usr/lib/{TRIPLET}/libnvidia-ml.so.1");
            add_alternative(root, "nvidia--ml", &usual_nvml, &nvml);
            add_alternative(root, "nvidia--smi", "usr/bin/nvidia-smi", &self.smi());
        }
        root.join(self.library_folder())
    }

    fn library_folder(self) -> String {
        match self {
            Self::Debian(flavour) => format!("usr/lib/{TRIPLET}/nvidia/{flavour}"),
            Self::Ubuntu => format!("usr/lib/{TRIPLET}"),
            Self::Rhel => "usr/lib64".into(),
            Self::Prefix => "lib64".into(),
        }
    }

    fn smi(self) -> String {
        match self {
            Self::Debian(flavour) => format!("usr/lib/nvidia/{flavour}/nvidia-smi"),
            Self::Ubuntu | Self::Rhel => "usr/bin/nvidia-smi".into(),
            Self::Prefix => "bin/nvidia-smi".into(),
        }
    }

    /// Installs `built` as `NAME.so.VERSION`, with a link for its SONAME, `NAME.so.NUMBER`.
    fn install_library(self, root: &Path, built: &Path, name: &str, number: &str) {
        let folder = match self {
            // Debian keeps a library in the usual place if its SONAME has the driver's version.
            Self::Debian(_) if number == VERSION => root.join("usr/lib").join(TRIPLET),
            _ => root.join(self.library_folder()),
        };
        let file = format!("{name}.so.{VERSION}");
        write(folder.join(&file), fs::read(built).unwrap());
        if number != VERSION {
            symlink(file, folder.join(format!("{name}.so.{number}"))).unwrap();
        }
    }
}

/// Links `path` to `target` through `/etc/alternatives`, as Debian does.
fn add_alternative(root: &Path, name: &str, path: &str, target: &str) {
    let alternative = format!("etc/alternatives/{name}");
    for (link, points_to) in [(path, alternative.as_str()), (&alternative, target)] {
        let link = root.join(link);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(format!("/{points_to}"), link).unwrap();
    }
}

#[derive(Clone, Debug)]
pub struct Card {
    pub uuid: String,
    pub name: String,
    pub minor: u32,
    /// In MiB.
    pub capacity: u64,
    /// The MiB in use that no process accounts for, as managed memory is.
    pub ownerless: u64,
    /// Each process's PID, and the MiB that it uses.
    pub processes: Vec<(u32, u64)>,
    /// The PID of each process that is computing, and its utilisation.
    pub work: Vec<(u32, u32)>,
    /// Whether the kernel module knows its UUID, which some GPUs tell only once they have been opened.
    pub uuid_cached: bool,
    /// Whether it has left the bus, so that neither NVML nor the kernel module lists it.
    pub removed: bool,
    pub mig_devices: Vec<MigDevice>,
    pub quirks: Vec<Quirk>,
}

impl Card {
    /// An idle GPU whose minor differs from its index, so that a test notices if they are confused.
    fn idle(index: u32, count: u32) -> Self {
        Self {
            uuid: format!("GPU-a{index:02x}00000-1111-2222-3333-444444444444"),
            name: "NVIDIA A100-SXM4-80GB".into(),
            minor: (index + 1) % count.max(2),
            capacity: CAPACITY,
            ownerless: 0,
            processes: Vec::new(),
            work: Vec::new(),
            uuid_cached: true,
            removed: false,
            mig_devices: Vec::new(),
            quirks: Vec::new(),
        }
    }

    fn used(&self) -> u64 {
        let by_processes: u64 = self.processes.iter().map(|(_, mib)| mib).sum();
        (self.ownerless + by_processes).min(self.capacity)
    }

    fn scenario_lines(&self, bus: usize) -> Vec<String> {
        let mut lines = vec![
            "gpu".to_owned(),
            format!("uuid {}", self.uuid),
            format!("name {}", self.name),
            format!("minor {}", self.minor),
            format!("bus {bus}"),
            "persistent 1".to_owned(),
            format!("total {}", (self.capacity + RESERVED) * MIB),
            format!("reserved {}", RESERVED * MIB),
            format!("used {}", self.used() * MIB),
        ];
        for (pid, mib) in &self.processes {
            lines.push(format!("process {pid} {}", mib * MIB));
        }
        for (pid, percent) in &self.work {
            lines.push(format!("work {pid} {percent}"));
        }
        lines.extend(self.quirks.iter().map(Quirk::to_string));
        for device in &self.mig_devices {
            lines.extend(device.scenario_lines(self));
        }
        lines
    }

    /// The GPU's `information` file, as the kernel module's nv-procfs.c writes it.
    fn information(&self, address: &str) -> String {
        let mut text = format!("Model: \t\t {}\nIRQ:   \t\t 140\n", self.name);
        if self.uuid_cached {
            text += &format!("GPU UUID: \t {}\n", self.uuid);
        }
        text += &format!("Bus Type: \t PCIe\nBus Location: \t {address}\n");
        text += &format!("Device Minor: \t {}\nGPU Excluded:\t No\n", self.minor);
        text
    }
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub cards: Vec<Card>,
    pub quirks: Vec<Quirk>,
}

impl Scenario {
    pub fn idle(count: u32) -> Self {
        Self {
            cards: (0..count).map(|index| Card::idle(index, count)).collect(),
            quirks: Vec::new(),
        }
    }

    fn present(&self) -> impl Iterator<Item = (usize, &Card)> {
        self.cards
            .iter()
            .enumerate()
            .filter(|(_, card)| !card.removed)
    }

    /// The scenario as the stand-in reads it.
    pub fn text(&self) -> String {
        let mut lines = vec![format!("driver {VERSION}"), "cuda 13000".into()];
        lines.extend(self.quirks.iter().map(Quirk::to_string));
        for (index, card) in self.present() {
            lines.extend(card.scenario_lines(FIRST_BUS + index));
        }
        lines.join("\n") + "\n"
    }

    /// What `nvidia-smi` prints for the self-test's query.
    pub fn smi_listing(&self) -> String {
        let mut listing = String::new();
        for (index, card) in self.cards.iter().enumerate() {
            let Card { uuid, name, .. } = card;
            let total = card.capacity + RESERVED;
            let used = card.used();
            listing +=
                &format!("{index}, {uuid}, {VERSION}, {total}, {RESERVED}, {used}, {name}\n");
        }
        listing
    }

    /// Each GPU's PCI address, and its `information` file.
    pub fn kernel_list(&self) -> Vec<(String, String)> {
        let mut list = Vec::new();
        for (index, card) in self.present() {
            let address = pci_address(index);
            let information = card.information(&address);
            list.push((address, information));
        }
        list
    }
}
