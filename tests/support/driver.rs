//! The simulated driver: its libraries, and the scenario that the stand-in NVML plays.

use super::{MIB, Run, command, read, repo, write, write_program};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, os::unix::fs::symlink};

pub const VERSION: &str = "580.95.05";
pub const TRIPLET: &str = if cfg!(target_arch = "aarch64") {
    "aarch64-linux-gnu"
} else {
    "x86_64-linux-gnu"
};
/// Of the default card, in MiB.
pub const CAPACITY: u64 = 81_080;
/// What the driver keeps of every GPU, in MiB.
pub const RESERVED: u64 = 840;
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

/// Compiles a file of `tests/stand-in`, once for each content and set of flags.
pub fn compile(source: &str, flags: &str) -> PathBuf {
    let source = repo("tests/stand-in").join(source);
    let mut key = DefaultHasher::new();
    (
        read(&source),
        read(source.with_file_name("scenario.h")),
        flags,
    )
        .hash(&mut key);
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
    compile(
        "library.c",
        &format!("-shared -fPIC -Wl,-soname,{soname} -DORIGIN=\"{origin}\""),
    )
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// With its flavour, such as `current`.
    Debian(&'static str),
    Ubuntu,
    Rhel,
    /// A driver under a prefix of its own, as on GKE.
    Prefix,
}

impl Layout {
    /// Installs the driver under `root`, and returns the folder of its NVML.
    pub fn install(self, root: &Path) -> PathBuf {
        let multiarch = format!("usr/lib/{TRIPLET}");
        let (folder, smi) = match self {
            Self::Debian(flavour) => (
                format!("{multiarch}/nvidia/{flavour}"),
                format!("usr/lib/nvidia/{flavour}/nvidia-smi"),
            ),
            Self::Ubuntu => (multiarch.clone(), "usr/bin/nvidia-smi".into()),
            Self::Rhel => ("usr/lib64".into(), "usr/bin/nvidia-smi".into()),
            Self::Prefix => ("lib64".into(), "bin/nvidia-smi".into()),
        };
        let is_debian = matches!(self, Self::Debian(_));
        write_program(root.join(&smi), "#!/bin/sh\necho stand-in nvidia-smi\n");
        let put = |built: PathBuf, name: &str, number: &str| {
            let folder = root.join(if is_debian && number == VERSION {
                &multiarch
            } else {
                &folder
            });
            let file = format!("{name}.so.{VERSION}");
            write(folder.join(&file), fs::read(built).unwrap());
            if number != VERSION {
                symlink(file, folder.join(format!("{name}.so.{number}"))).unwrap();
            }
        };
        put(
            compile("nvml.c", "-shared -fPIC -Wl,-soname,libnvidia-ml.so.1"),
            "libnvidia-ml",
            "1",
        );
        for (name, number) in LIBRARIES {
            put(
                library(&format!("{name}.so.{number}"), "host"),
                name,
                number,
            );
        }
        if is_debian {
            let link = |target: &str, at: &str| {
                fs::create_dir_all(root.join(at).parent().unwrap()).unwrap();
                symlink(format!("/{target}"), root.join(at)).unwrap();
            };
            link(
                &format!("{folder}/libnvidia-ml.so.1"),
                "etc/alternatives/nvidia--ml",
            );
            link(
                "etc/alternatives/nvidia--ml",
                &format!("{multiarch}/libnvidia-ml.so.1"),
            );
            link(&smi, "etc/alternatives/nvidia--smi");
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
    /// Whether the kernel module knows its UUID, which some GPUs tell only once they have been opened.
    pub uuid_cached: bool,
    /// It has left the bus, so that neither NVML nor the kernel module lists it.
    pub removed: bool,
    /// Further lines of the scenario.
    pub quirks: Vec<String>,
}

impl Card {
    fn used(&self) -> u64 {
        (self.ownerless + self.processes.iter().map(|(_, mib)| mib).sum::<u64>()).min(self.capacity)
    }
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
            uuid_cached: true,
            removed: false,
            quirks: Vec::new(),
        };
        Self {
            cards: (0..count).map(card).collect(),
            quirks: Vec::new(),
        }
    }

    fn present(&self) -> impl Iterator<Item = (usize, &Card)> {
        self.cards
            .iter()
            .enumerate()
            .filter(|(_, card)| !card.removed)
    }

    pub fn text(&self) -> String {
        let mut lines = [vec![format!("driver {VERSION}")], self.quirks.clone()].concat();
        for (index, card) in self.present() {
            let Card {
                uuid,
                name,
                minor,
                capacity,
                processes,
                quirks,
                ..
            } = card;
            lines.push(format!(
                "gpu\nuuid {uuid}\nname {name}\nminor {minor}\nbus {}\npersistent 1",
                FIRST_BUS + index
            ));
            lines.push(format!(
                "total {}\nreserved {}\nused {}",
                (capacity + RESERVED) * MIB,
                RESERVED * MIB,
                card.used() * MIB
            ));
            lines.extend(
                processes
                    .iter()
                    .map(|(pid, mib)| format!("process {pid} {}", mib * MIB)),
            );
            lines.extend(quirks.iter().cloned());
        }
        lines.join("\n") + "\n"
    }

    /// What `nvidia-smi` prints for the self-test's query.
    pub fn smi_listing(&self) -> String {
        let line = |(index, card): (usize, &Card)| {
            let Card {
                uuid,
                name,
                capacity,
                ..
            } = card;
            format!(
                "{index}, {uuid}, {VERSION}, {}, {RESERVED}, {}, {name}\n",
                capacity + RESERVED,
                card.used()
            )
        };
        self.cards.iter().enumerate().map(line).collect()
    }

    /// Each GPU's PCI address, and its `information` file as the kernel module's nv-procfs.c writes it.
    pub fn kernel_list(&self) -> Vec<(String, String)> {
        let mut list = Vec::new();
        for (
            index,
            Card {
                uuid,
                name,
                minor,
                uuid_cached,
                ..
            },
        ) in self.present()
        {
            let address = format!("0000:{:02x}:00.0", FIRST_BUS + index);
            let uuid = if *uuid_cached {
                format!("GPU UUID: \t {uuid}\n")
            } else {
                String::new()
            };
            let text = format!(
                "Model: \t\t {name}\nIRQ:   \t\t 140\n{uuid}Bus Type: \t PCIe\nBus Location: \t {address}\n\
                 Device Minor: \t {minor}\nGPU Excluded:\t No\n"
            );
            list.push((address, text));
        }
        list
    }
}
