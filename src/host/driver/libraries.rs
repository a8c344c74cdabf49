//! Finds the driver's libraries, and the names that programs load them by.

use super::Driver;
use crate::error::{Context, Error, Result};
use crate::host::logging::OrLog;
use crate::model::driver::{CUDA, HostFile};
use elf::endian::AnyEndian;
use elf::file::Class;
use elf::{ElfStream, abi};
use std::fs::{self, File};
use std::path::Path;

/// The one library of the driver that does not have the driver's version in its name.
const NVVM_70: &str = "libnvidia-nvvm70.so.";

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
        if !file_name.ends_with(suffix) && !file_name.starts_with(NVVM_70) {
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

/// `None` for a library that has no SONAME. Anything but a 64-bit library is an error.
fn soname(path: &Path) -> std::result::Result<Option<String>, Box<dyn std::error::Error>> {
    let mut library = ElfStream::<AnyEndian, _>::open_stream(File::open(path)?)?;
    if library.ehdr.class != Class::ELF64 {
        return Err("it is not 64-bit".into());
    }
    let dynamic = library.dynamic()?.ok_or("it has no dynamic section")?;
    let Some(entry) = dynamic.iter().find(|entry| entry.d_tag == abi::DT_SONAME) else {
        return Ok(None);
    };
    let sections = library.section_headers();
    let dynamic_section = sections
        .iter()
        .find(|section| section.sh_type == abi::SHT_DYNAMIC);
    let strings = dynamic_section.and_then(|section| sections.get(section.sh_link as usize));
    let strings = *strings.ok_or("it has no table of names")?;
    let name = library
        .section_data_as_strtab(&strings)?
        .get(entry.d_val().try_into()?)?;
    // The name becomes a path in the container.
    if !name.starts_with("lib") || name.contains('/') {
        return Err("its SONAME is not the name of a library".into());
    }
    Ok(Some(name.to_owned()))
}
