//! Builds the capping libraries, which the programs embed. It needs only the `rustc` that Cargo uses.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const SOURCE: &str = "hooks/cap";
const TRIPWIRE: &str = "libtfgpu-tripwire.so";

/// A library that stands in front of one of NVIDIA's.
struct Front {
    folder: &'static str,
    public_name: &'static str,
    /// What NVIDIA's own file is called in a lease's directory.
    private_name: &'static str,
}

const FRONTS: [Front; 2] = [
    Front {
        folder: "cuda",
        public_name: "libcuda.so.1",
        private_name: "libtfgpu-cuda.so",
    },
    Front {
        folder: "nvml",
        public_name: "libnvidia-ml.so.1",
        private_name: "libtfgpu-nvml.so",
    },
];

pub fn build() -> io::Result<()> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let common = out("libcap.rlib");
    run(rustc("common/lib.rs", "rlib", &common).arg("--crate-name=cap"))?;
    for front in FRONTS {
        front.build()?;
    }
    run(&mut shared_library("tripwire.rs", TRIPWIRE))?;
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
        run(&mut shared_library("empty.rs", self.private_name))?;

        let mut command = shared_library(&format!("{}/lib.rs", self.folder), self.public_name);
        command.env("PLACEHOLDERS", self.write_placeholders()?);
        let linking: [OsString; 5] = [
            "-Wl,--no-as-needed".into(),
            out(self.private_name).into(),
            // A job finds it beside its link to this library, and a container also from `/usr/lib`.
            // `/run/tfgpu` is last, because it is the host's ledger in a container that has `/.tfgpu`.
            "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../driver:/.tfgpu/driver:/run/tfgpu/driver"
                .into(),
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
        let list = fs::read_to_string(Path::new(SOURCE).join(self.folder).join("names.txt"))?;
        let code: String = list
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| line.split_whitespace().next())
            .map(|name| format!("#[unsafe(no_mangle)] extern \"C\" fn {name}() {{}}\n"))
            .collect();
        let path = out(&format!("{}-placeholders.rs", self.folder));
        fs::write(&path, code)?;
        Ok(path)
    }
}

/// It is linked without libc, so it asks for no version of glibc and loads in any image.
fn shared_library(source: &str, name: &str) -> Command {
    let mut command = rustc(source, "cdylib", &out(name));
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
        .map(|front| front.public_name)
        .into_iter()
        .chain([TRIPWIRE])
    {
        hash.write(&fs::read(out(name))?);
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
