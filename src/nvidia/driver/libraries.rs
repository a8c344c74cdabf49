//! Finds the driver's libraries, and the names that programs load them by.

use super::Driver;
use crate::error::{Context, Error, Result};
use crate::host::logging::OrLog;
use crate::model::driver::{CUDA, HostFile};
use elf::endian::AnyEndian;
use elf::file::Class;
use elf::segment::ProgramHeader;
use elf::{ElfStream, abi};
use std::ffi::CStr;
use std::fs::{self, File};
use std::path::Path;

/// How the names start of the libraries that do not have the driver's version in them.
const OTHERWISE_VERSIONED: [&str; 3] = [
    "libnvidia-nvvm70.so.",
    "libnvidia-api.so.",
    "libnvidia-egl-",
];
const MAX_SONAME_BYTES: u64 = 256;

pub fn find(driver: &Driver, version: &str) -> Result<Vec<HostFile>> {
    let beside_nvml = driver.library_folder();
    let suffix = format!(".so.{version}");
    let mut found = libraries_in(beside_nvml, &suffix)?;
    // Debian splits them between `nvidia/FLAVOUR` and the directory above `nvidia`.
    if driver.debian_flavour().is_some()
        && let Some(above) = beside_nvml.ancestors().nth(2)
    {
        found.extend(libraries_in(above, &suffix)?);
    }
    let vdpau = beside_nvml.join("vdpau");
    if vdpau.is_dir() {
        found.extend(libraries_in(&vdpau, &suffix)?);
    }
    found.sort_by(|a, b| a.name.cmp(&b.name).then(a.source.cmp(&b.source)));
    found.dedup_by(|a, b| a.name == b.name);

    if !found.iter().any(|library| library.name == CUDA) {
        let remedy = "install the driver's CUDA library (libcuda1, libnvidia-compute or nvidia-driver-cuda-libs)";
        return Err(
            Error::host(format!("no libcuda{suffix} in {}", beside_nvml.display()))
                .with_remedy(remedy),
        );
    }
    Ok(found)
}

fn libraries_in(folder: &Path, suffix: &str) -> Result<Vec<HostFile>> {
    let mut found = Vec::new();
    let listing = fs::read_dir(folder).context(format_args!("list {}", folder.display()))?;
    for file_name in listing
        .flatten()
        .flat_map(|entry| entry.file_name().into_string())
    {
        let mut starts = OTHERWISE_VERSIONED.iter();
        if !file_name.ends_with(suffix) && !starts.any(|start| file_name.starts_with(start)) {
            continue;
        }
        let source = folder.join(&file_name);
        if let Some(soname) = soname(&source).or_log(format_args!("use {}", source.display())) {
            let name = soname.unwrap_or(file_name);
            found.push(HostFile { source, name });
        }
    }
    Ok(found)
}

type Library = ElfStream<AnyEndian, File>;
type ElfResult<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// `None` for a library that has no SONAME. Anything but a 64-bit library is an error.
fn soname(path: &Path) -> ElfResult<Option<String>> {
    let mut library = Library::open_stream(File::open(path)?)?;
    if library.ehdr.class != Class::ELF64 {
        return Err("it is not 64-bit".into());
    }
    let Some(offset) = dynamic_entry(&mut library, abi::DT_SONAME)? else {
        return Ok(None);
    };
    let names = dynamic_entry(&mut library, abi::DT_STRTAB)?.ok_or("it has no table of names")?;
    let name = string_at(&mut library, names.saturating_add(offset))?;
    // The name becomes a path in the container.
    if !name.starts_with("lib") || name.contains('/') {
        return Err("its SONAME is not the name of a library".into());
    }
    Ok(Some(name))
}

fn dynamic_entry(library: &mut Library, tag: i64) -> ElfResult<Option<u64>> {
    let table = library.dynamic()?.ok_or("it is not a shared library")?;
    let entry = table.iter().find(|entry| entry.d_tag == tag);
    Ok(entry.map(|entry| entry.d_val()))
}

/// The string that is loaded at `address`. This goes by segments, because sections may be stripped.
fn string_at(library: &mut Library, address: u64) -> ElfResult<String> {
    let mut segments = library.segments().iter();
    let segment = segments.find(|segment| is_loaded_from(segment, address));
    let segment = *segment.ok_or("its SONAME is outside the file")?;
    let skipped = address - segment.p_vaddr;
    let piece = ProgramHeader {
        p_offset: segment.p_offset.saturating_add(skipped),
        p_filesz: MAX_SONAME_BYTES.min(segment.p_filesz - skipped),
        ..segment
    };
    let string = CStr::from_bytes_until_nul(library.segment_data(&piece)?)?;
    Ok(string.to_str()?.to_owned())
}

fn is_loaded_from(segment: &ProgramHeader, address: u64) -> bool {
    let addresses = segment.p_vaddr..segment.p_vaddr.saturating_add(segment.p_filesz);
    segment.p_type == abi::PT_LOAD && addresses.contains(&address)
}
