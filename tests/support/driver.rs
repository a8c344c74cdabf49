//! The simulated driver: its libraries, and the scenario that the stand-in NVML plays.

use super::{MIB, Run, command, read, repo, write, write_program};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, os::unix::fs::symlink};

pub const VERSION: &str = "580.95.05";
pub const TRIPLET: &str =
    if cfg!(target_arch = "aarch64") { "aarch64-linux-gnu" } else { "x86_64-linux-gnu" };
/// Of the default card, in MiB.
pub const CAPACITY: u64 = 81_080;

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

/// Compiles a file of `tests/stand-in`, once for each content and set of flags.
pub fn compile(source: &str, flags: &str) -> PathBuf {
    let source = repo("tests/stand-in").join(source);
    let mut key = DefaultHasher::new();
    (read(&source), flags).hash(&mut key);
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

pub fn library(soname: &str, origin: &str) -> PathBuf {
    compile("library.c", &format!("-shared -fPIC -Wl,-soname,{soname} -DORIGIN=\"{origin}\""))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Debian,
    Ubuntu,
    Rhel,
}

impl Layout {
    /// Installs the driver under `root`, and returns the folder of its NVML.
    pub fn install(self, root: &Path) -> PathBuf {
        let multiarch = format!("usr/lib/{TRIPLET}");
        let (folder, smi) = match self {
            Self::Debian => (format!("{multiarch}/nvidia/current"), "usr/lib/nvidia/current/nvidia-smi"),
            Self::Ubuntu => (multiarch.clone(), "usr/bin/nvidia-smi"),
            Self::Rhel => ("usr/lib64".into(), "usr/bin/nvidia-smi"),
        };
        write_program(root.join(smi), "#!/bin/sh\necho stand-in nvidia-smi\n");
        let put = |built: PathBuf, name: &str, number: &str| {
            let folder =
                root.join(if self == Self::Debian && number == VERSION { &multiarch } else { &folder });
            let file = format!("{name}.so.{VERSION}");
            write(folder.join(&file), fs::read(built).unwrap());
            if number != VERSION {
                symlink(file, folder.join(format!("{name}.so.{number}"))).unwrap();
            }
        };
        put(compile("nvml.c", "-shared -fPIC -Wl,-soname,libnvidia-ml.so.1"), "libnvidia-ml", "1");
        for (name, number) in LIBRARIES {
            put(library(&format!("{name}.so.{number}"), "host"), name, number);
        }
        if self == Self::Debian {
            let link = |target: &str, at: &str| {
                fs::create_dir_all(root.join(at).parent().unwrap()).unwrap();
                symlink(format!("/{target}"), root.join(at)).unwrap();
            };
            link(&format!("{folder}/libnvidia-ml.so.1"), "etc/alternatives/nvidia--ml");
            link("etc/alternatives/nvidia--ml", &format!("{multiarch}/libnvidia-ml.so.1"));
            link(smi, "etc/alternatives/nvidia--smi");
            link("etc/alternatives/nvidia--smi", "usr/bin/nvidia-smi");
        }
        root.join(folder)
    }
}

#[derive(Clone, Debug)]
pub struct Card {
    pub uuid: String,
    pub name: String,
    pub minor: u32,
    /// In MiB, as are the next two.
    pub capacity: u64,
    /// Memory in use that no process accounts for.
    pub ownerless: u64,
    pub processes: Vec<(u32, u64)>,
    /// Further lines of the scenario.
    pub quirks: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub cards: Vec<Card>,
    pub quirks: Vec<String>,
}

impl Scenario {
    /// Idle cards whose minors differ from their indices.
    pub fn idle(count: u32) -> Self {
        let card = |index| Card {
            uuid: format!("GPU-a{index:02x}00000-1111-2222-3333-444444444444"),
            name: "NVIDIA A100-SXM4-80GB".into(),
            minor: (index + 1) % count.max(2),
            capacity: CAPACITY,
            ownerless: 0,
            processes: Vec::new(),
            quirks: Vec::new(),
        };
        Self { cards: (0..count).map(card).collect(), quirks: Vec::new() }
    }

    pub fn text(&self) -> String {
        const RESERVED: u64 = 840;
        let mut lines = [vec![format!("driver {VERSION}")], self.quirks.clone()].concat();
        for (index, Card { uuid, name, minor, capacity, ownerless, processes, quirks }) in
            self.cards.iter().enumerate()
        {
            let used = (ownerless + processes.iter().map(|(_, mib)| mib).sum::<u64>()).min(*capacity);
            lines.push(format!(
                "gpu\nuuid {uuid}\nname {name}\nminor {minor}\nbus {}\npersistent 1",
                16 + index
            ));
            lines.push(format!(
                "total {}\nreserved {}\nused {}",
                (capacity + RESERVED) * MIB,
                RESERVED * MIB,
                used * MIB
            ));
            lines.extend(processes.iter().map(|(pid, mib)| format!("process {pid} {}", mib * MIB)));
            lines.extend(quirks.iter().cloned());
        }
        lines.join("\n") + "\n"
    }
}
