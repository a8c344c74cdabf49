//! Finds the driver's libraries, and the names that programs load them by.

use super::{Driver, HostFile};
use crate::error::{Context, Error, Result};
use elf::{ElfStream, abi, endian::AnyEndian, file::Class};
use std::{fs, path::Path};

pub const CUDA: &str = "libcuda.so.1";

pub(super) fn find(driver: &Driver, version: &str) -> Result<Vec<HostFile>> {
    let beside = driver.nvml.parent().unwrap_or(&driver.root);
    // Debian splits them between `nvidia/current` and the folder above that.
    let above = beside.ancestors().nth(2).filter(|_| beside.ends_with("nvidia/current"));
    let suffix = format!(".so.{version}");
    let mut found = Vec::new();
    for folder in [beside].into_iter().chain(above) {
        for entry in fs::read_dir(folder).context(|| format!("list {}", folder.display()))?.flatten() {
            let name = entry.file_name();
            let Some(name) = name.to_str() else { continue };
            if name.ends_with(&suffix) || name.starts_with("libnvidia-nvvm70.so.") {
                let source = entry.path();
                found.extend(soname(&source, name).map(|name| HostFile { source, name }));
            }
        }
    }
    found.sort_by(|a, b| (&a.name, &a.source).cmp(&(&b.name, &b.source)));
    found.dedup_by(|a, b| a.name == b.name);
    if !found.iter().any(|library| library.name == CUDA) {
        return Err(Error::host(format!(
            "no libcuda{suffix} in {}: install the driver's CUDA library (libcuda1, libnvidia-compute or \
             nvidia-driver-cuda-libs)",
            beside.display()
        )));
    }
    Ok(found)
}

/// `None` for anything but a 64-bit library. One with no SONAME goes by its file's name.
fn soname(path: &Path, file_name: &str) -> Option<String> {
    let mut file = ElfStream::<AnyEndian, _>::open_stream(fs::File::open(path).ok()?).ok()?;
    if file.ehdr.class != Class::ELF64 {
        return None;
    }
    let Some(entry) = file.dynamic().ok()??.iter().find(|entry| entry.d_tag == abi::DT_SONAME) else {
        return Some(file_name.to_owned());
    };
    let dynamic = file.section_headers().iter().find(|section| section.sh_type == abi::SHT_DYNAMIC)?;
    let strings = *file.section_headers().get(usize::try_from(dynamic.sh_link).ok()?)?;
    let name = file.section_data_as_strtab(&strings).ok()?.get(entry.d_val().try_into().ok()?).ok()?;
    (name.starts_with("lib") && !name.contains('/')).then(|| name.to_owned())
}
