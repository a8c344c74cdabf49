//! Builds the capping libraries, which the programs embed. It needs only the `rustc` that Cargo uses.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const SOURCE: &str = "hooks/cap";
const FORWARDED: &str = "forwarded.rs";
const TRIPWIRE: &str = "libtfgpu-tripwire.so";

/// A library that stands in front of one of NVIDIA's.
struct Front {
    folder: &'static str,
    /// The directory whose `names.txt` it has.
    names_in: &'static str,
    /// Those of the names that it wraps all the same.
    also_wrapped: &'static [&'static str],
    public_name: &'static str,
    /// What NVIDIA's own file is called in a lease's or a session's directory.
    private_name: &'static str,
    /// Where it looks for that. A job finds it beside its link to this library, and a container also from
    /// `/usr/lib`. `/run/tfgpu` is last, because it is the host's ledger in a container that has `/.tfgpu`.
    search_path: &'static str,
}

const CUDA: Front = Front {
    folder: "cuda",
    names_in: "cuda",
    also_wrapped: &[],
    public_name: "libcuda.so.1",
    private_name: "libtfgpu-cuda.so",
    search_path: "$ORIGIN/../driver:/.tfgpu/driver:/run/tfgpu/driver",
};
const NVML: Front = Front {
    folder: "nvml",
    names_in: "nvml",
    public_name: "libnvidia-ml.so.1",
    private_name: "libtfgpu-nvml.so",
    ..CUDA
};
const FRONTS: [Front; 4] = [
    CUDA,
    NVML,
    Front {
        folder: "session-cuda",
        search_path: "$ORIGIN/../driver",
        ..CUDA
    },
    Front {
        folder: "session-nvml",
        also_wrapped: &["nvmlInit", "nvmlDeviceGetCount_v2"],
        search_path: "$ORIGIN/../driver",
        ..NVML
    },
];

pub fn build() -> io::Result<()> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let common = out("libcap.rlib");
    run(rustc("common/lib.rs", "rlib", &common).arg("--crate-name=cap"))?;
    write_forwarded()?;
    for front in FRONTS {
        front.build()?;
    }
    run(&mut shared_library("tripwire.rs", TRIPWIRE, TRIPWIRE))?;
    println!(
        "cargo::rustc-env=TFGPU_CAP_HASH={:016x}",
        hash_of_libraries()?
    );
    Ok(())
}

impl Front {
    fn build(&self) -> io::Result<()> {
        // Linking against NVIDIA's file would record its SONAME, which is this library's own. An empty
        // library under the private name stands in for it.
        run(&mut shared_library(
            "empty.rs",
            self.private_name,
            self.private_name,
        ))?;

        let source = format!("{}/lib.rs", self.folder);
        let mut command = shared_library(&source, self.public_name, &self.file_name());
        command.env("FORWARDED", out(FORWARDED));
        command.env("PLACEHOLDERS", self.write_placeholders()?);
        let linking: [OsString; 5] = [
            "-Wl,--no-as-needed".into(),
            out(self.private_name).into(),
            format!("-Wl,--enable-new-dtags,-rpath,{}", self.search_path).into(),
            "-Wl,-Bsymbolic".into(),
            "-Wl,-z,nodelete".into(),
        ];
        for argument in linking {
            command.arg("-C").arg(joined("link-arg=", argument));
        }
        run(&mut command)
    }

    /// Defines each name that is not wrapped, so that programs can be linked against this library.
    /// `src/nvidia/cap_library/` hides these from the loader, which goes on to NVIDIA's.
    fn write_placeholders(&self) -> io::Result<PathBuf> {
        let code: String = self
            .unwrapped()?
            .iter()
            .map(|name| format!("#[unsafe(no_mangle)] extern \"C\" fn {name}() {{}}\n"))
            .collect();
        let path = out(&format!("{}-placeholders.rs", self.folder));
        fs::write(&path, code)?;
        Ok(path)
    }

    fn unwrapped(&self) -> io::Result<Vec<String>> {
        let list = fs::read_to_string(Path::new(SOURCE).join(self.names_in).join("names.txt"))?;
        let lines = list.lines().filter(|line| !line.starts_with('#'));
        let names = lines.filter_map(|line| line.split_whitespace().next());
        Ok(names
            .filter(|name| !self.also_wrapped.contains(name))
            .map(String::from)
            .collect())
    }

    fn file_name(&self) -> String {
        format!("{}.so", self.folder)
    }
}

/// Lists the wrappers that a session's library only passes on. `cuda/driver.rs` declares each of them.
fn write_forwarded() -> io::Result<()> {
    let mut skipped = CUDA.unwrapped()?;
    skipped.extend(["cuInit", "cuGetProcAddress", "cuGetProcAddress_v2"].map(String::from));
    let source = fs::read_to_string(Path::new(SOURCE).join("cuda/driver.rs"))?;
    let declared = source
        .lines()
        .filter_map(|line| line.trim_start().strip_prefix("fn ")?.split('(').next());
    let names = Vec::from_iter(declared.filter(|name| skipped.iter().all(|other| other != name)));
    fs::write(out(FORWARDED), format!("forward!({});", names.join(" ")))
}

/// It is linked without libc, so it asks for no version of glibc and loads in any image.
fn shared_library(source: &str, name: &str, file_name: &str) -> Command {
    let mut command = rustc(source, "cdylib", &out(file_name));
    command
        .args(["-Clto", "-Cstrip=symbols", "-Clink-arg=-nostdlib"])
        .arg(format!("-Clink-arg=-Wl,-soname,{name}"))
        .arg("--extern")
        .arg(joined("cap=", out("libcap.rlib")));
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        command.arg(joined("-Clinker=", linker));
    }
    command
}

fn rustc(source: &str, kind: &str, output: &Path) -> Command {
    // Under `cargo clippy` the wrapper is the linter, so the libraries are linted too.
    let mut command = match env::var_os("RUSTC_WORKSPACE_WRAPPER").filter(|path| !path.is_empty()) {
        Some(wrapper) => {
            let mut command = Command::new(wrapper);
            command.arg(from_cargo("RUSTC"));
            command
        }
        None => Command::new(from_cargo("RUSTC")),
    };
    command
        .arg(Path::new(SOURCE).join(source))
        .args(["--edition=2024", "--crate-type", kind])
        .args(["-Copt-level=2", "-Cpanic=abort", "-Ccodegen-units=1"])
        .arg(joined("--target=", from_cargo("TARGET")))
        .arg("-o")
        .arg(output);
    command
}

fn run(command: &mut Command) -> io::Result<()> {
    if !command.status()?.success() {
        return Err(io::Error::other(format!("{command:?} failed")));
    }
    Ok(())
}

/// A saved proof names this hash. It is of the code that was tested, so an edited comment keeps the proof.
fn hash_of_libraries() -> io::Result<u64> {
    let mut hash = DefaultHasher::new();
    for name in FRONTS
        .map(|front| front.file_name())
        .into_iter()
        .chain([TRIPWIRE.into()])
    {
        hash.write(&fs::read(out(&name))?);
    }
    Ok(hash.finish())
}

fn from_cargo(variable: &str) -> OsString {
    env::var_os(variable).unwrap_or_default()
}

fn out(name: &str) -> PathBuf {
    Path::new(&from_cargo("OUT_DIR")).join(name)
}

fn joined(start: &str, rest: impl Into<OsString>) -> OsString {
    let mut whole = OsString::from(start);
    whole.push(rest.into());
    whole
}
