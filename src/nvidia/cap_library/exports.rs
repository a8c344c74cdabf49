//! Which names a capping library answers itself, and which it leaves to NVIDIA's.

use crate::error::{Context, Result};
use crate::model::driver::{CUDA, NVML};
use elf::endian::AnyEndian;
use elf::parse::ParseError;
use elf::{ElfStream, abi};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Cursor, Read, Seek};
use std::ops::Range;
use std::path::Path;

/// A library of `hooks/cap` that stands in front of one of NVIDIA's.
pub struct Front {
    pub name: &'static str,
    /// What each of NVIDIA's functions starts with.
    prefix: &'static str,
    built: &'static [u8],
    /// A line for each function that is not wrapped. Some go on to say why they need no wrapper.
    unwrapped: &'static str,
    /// Those of them that it wraps all the same.
    also_wrapped: &'static [&'static str],
    /// The wrappers that keep a job to its GPUs, without their suffixes.
    numbering: [&'static str; 2],
}

pub static CUDA_FRONT: Front = Front {
    name: CUDA,
    prefix: "cu",
    built: include_bytes!(concat!(env!("OUT_DIR"), "/cuda.so")),
    unwrapped: include_str!("../../../hooks/cap/cuda/names.txt"),
    also_wrapped: &[],
    numbering: ["cuInit", "cuGetProcAddress"],
};

pub static NVML_FRONT: Front = Front {
    name: NVML,
    prefix: "nvml",
    built: include_bytes!(concat!(env!("OUT_DIR"), "/nvml.so")),
    unwrapped: include_str!("../../../hooks/cap/nvml/names.txt"),
    also_wrapped: &[],
    numbering: ["nvmlDeviceGetHandleByIndex", "nvmlDeviceGetIndex"],
};

/// What a login session has in place of those two, until its program has a lease.
pub static SESSION_FRONTS: [Front; 2] = [
    Front {
        built: include_bytes!(concat!(env!("OUT_DIR"), "/session-cuda.so")),
        ..CUDA_FRONT
    },
    Front {
        built: include_bytes!(concat!(env!("OUT_DIR"), "/session-nvml.so")),
        also_wrapped: &["nvmlInit", "nvmlDeviceGetCount_v2"],
        ..NVML_FRONT
    },
];

/// Each function that a library defines, with the place in the file of its address.
type Exports = BTreeMap<String, Range<usize>>;

impl Front {
    /// The library, with every name hidden except the wrappers of functions that `real` has.
    pub fn fitted_to(&self, real: &Path) -> Result<Vec<u8>> {
        self.showing(&self.wrapped_in(real)?)
    }

    /// The same for a job with whole GPUs, whose allocations then go straight to the driver.
    pub fn numbering_only(&self, real: &Path) -> Result<Vec<u8>> {
        let mut wrapped = self.wrapped_in(real)?;
        wrapped.retain(|name| self.numbering.contains(&stem(name)));
        self.showing(&wrapped)
    }

    /// With every wrapper, for a library of NVIDIA's that is not known beforehand.
    pub fn with_every_wrapper(&self) -> Result<Vec<u8>> {
        self.showing(&self.wrappers()?)
    }

    /// Any other name is hidden by setting its address to 0. A linker still sees a definition, but
    /// glibc's loader skips it, and goes on to NVIDIA's library.
    fn showing(&self, wrapped: &BTreeSet<String>) -> Result<Vec<u8>> {
        let mut bytes = self.built.to_vec();
        for (name, address) in self.own_exports()? {
            if !wrapped.contains(&name) {
                bytes[address].fill(0);
            }
        }
        Ok(bytes)
    }

    /// The functions of `real` that have a wrapper.
    pub fn wrapped_in(&self, real: &Path) -> Result<BTreeSet<String>> {
        let real = exports_of_file(real)?;
        let mut wrapped = self.wrappers()?;
        wrapped.retain(|name| real.contains_key(name));
        Ok(wrapped)
    }

    /// The functions of `real` that could allocate, going by their names, and that nobody has looked at.
    pub fn unclassified_in(&self, real: &Path) -> Result<Vec<String>> {
        let wrappers = self.wrappers()?;
        let wrapped_stems: BTreeSet<&str> = wrappers.iter().map(|name| stem(name)).collect();
        let unwrapped = self.unwrapped();
        let mut names: Vec<String> = exports_of_file(real)?.into_keys().collect();
        names.retain(|name| {
            let could_allocate = name.contains("Alloc")
                || name.contains("Create")
                || wrapped_stems.contains(stem(name));
            let has_reason = unwrapped
                .get(name.as_str())
                .is_some_and(|why| !why.is_empty());
            could_allocate && !wrappers.contains(name) && !has_reason
        });
        Ok(names)
    }

    fn wrappers(&self) -> Result<BTreeSet<String>> {
        let unwrapped = self.unwrapped();
        let names = self.own_exports()?.into_keys();
        Ok(names
            .filter(|name| !unwrapped.contains_key(name.as_str()))
            .collect())
    }

    /// Each name, with its reason, which may be empty.
    fn unwrapped(&self) -> BTreeMap<&str, &str> {
        let lines = self.unwrapped.lines().filter(|line| !line.starts_with('#'));
        lines
            .map(|line| line.split_once(' ').unwrap_or((line, "")))
            .filter(|(name, _)| !self.also_wrapped.contains(name))
            .collect()
    }

    /// Those that have one of NVIDIA's names.
    fn own_exports(&self) -> Result<Exports> {
        let mut own = exports(Cursor::new(self.built)).context("read the capping library")?;
        own.retain(|name, _| name.starts_with(self.prefix));
        Ok(own)
    }
}

/// A function's name without suffixes such as `_v2` and `_ptsz`.
pub fn stem(name: &str) -> &str {
    name.split('_').next().unwrap_or(name)
}

fn exports_of_file(path: &Path) -> Result<Exports> {
    let doing = &format!("read the functions of {}", path.display());
    exports(File::open(path).context(doing)?).context(doing)
}

fn exports(file: impl Read + Seek) -> std::result::Result<Exports, ParseError> {
    /// In a 64-bit file, each symbol's entry has this size, and has its address at these bytes.
    const ENTRY_BYTES: usize = 24;
    const ADDRESS: Range<usize> = 8..16;

    let mut library = ElfStream::<AnyEndian, _>::open_stream(file)?;
    let mut sections = library.section_headers().iter();
    let table = sections.find(|section| section.sh_type == abi::SHT_DYNSYM);
    // With no table, every wrapper would be hidden, and nothing would be capped.
    let no_table = || ParseError::IOError(std::io::Error::other("it has no table of symbols"));
    let table_start = usize::try_from(table.ok_or_else(no_table)?.sh_offset)?;
    let (symbols, names) = library.dynamic_symbol_table()?.ok_or_else(no_table)?;

    let mut found = Exports::new();
    for (index, symbol) in symbols.iter().enumerate() {
        if symbol.is_undefined() || symbol.st_symtype() != abi::STT_FUNC {
            continue;
        }
        let entry = table_start + index * ENTRY_BYTES;
        let name = names.get(usize::try_from(symbol.st_name)?)?;
        found.insert(name.to_owned(), entry + ADDRESS.start..entry + ADDRESS.end);
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_passes_on_every_call_that_the_capping_library_wraps() {
        let [session, _] = &SESSION_FRONTS;
        assert_eq!(session.wrappers().unwrap(), CUDA_FRONT.wrappers().unwrap());
    }
}
