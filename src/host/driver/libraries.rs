//! Finds the driver's libraries, and the names that programs load them by.

use super::{Driver, HostFile};
use crate::error::{Context, Error, Result};
use elf::file::{Class, FileHeader, parse_ident};
use elf::{abi, dynamic::DynamicTable, endian::AnyEndian, segment::SegmentTable};
use std::{ffi::CStr, os::unix::fs::FileExt};
use std::{fs, path::Path};

pub const CUDA: &str = "libcuda.so.1";

pub(super) fn find(driver: &Driver, version: &str) -> Result<Vec<HostFile>> {
    let beside = driver.library_folder();
    // Debian splits them between `nvidia/FLAVOUR` and the folder above that.
    let above = driver.debian_flavour().and(beside.ancestors().nth(2));
    let suffix = format!(".so.{version}");
    let mut found = Vec::new();
    for folder in [beside].into_iter().chain(above) {
        for entry in fs::read_dir(folder)
            .context(format!("list {}", folder.display()))?
            .flatten()
        {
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
///
/// It takes three small reads. The crate's own stream reader would load whole symbol name tables.
fn soname(path: &Path, file_name: &str) -> Option<String> {
    let file = fs::File::open(path).ok()?;
    let read = |offset: u64, most: u64| {
        let mut bytes = vec![0; usize::try_from(most.min(4096)).ok()?];
        let length = file.read_at(&mut bytes, offset).ok()?;
        bytes.truncate(length);
        Some(bytes)
    };
    let start = read(0, 2048)?;
    let (ident, rest) = start.split_at_checked(abi::EI_NIDENT)?;
    let header = FileHeader::parse_tail(parse_ident::<AnyEndian>(ident).ok()?, rest).ok()?;
    let (order, class) = (
        header.endianness,
        Some(header.class).filter(|class| *class == Class::ELF64)?,
    );
    let length = u64::from(header.e_phnum) * u64::from(header.e_phentsize);
    let near = || {
        start
            .get(header.e_phoff.try_into().ok()?..)?
            .get(..length.try_into().ok()?)
            .map(Vec::from)
    };
    let segments = near().or_else(|| read(header.e_phoff, length))?;
    let segments = |kind| {
        SegmentTable::new(order, class, &segments)
            .into_iter()
            .filter(move |segment| segment.p_type == kind)
    };

    let dynamic = segments(abi::PT_DYNAMIC)
        .next()
        .and_then(|dynamic| read(dynamic.p_offset, dynamic.p_filesz))?;
    let entry = |tag| {
        DynamicTable::new(order, class, &dynamic)
            .iter()
            .find(|entry| entry.d_tag == tag)
            .map(|entry| entry.d_val())
    };
    let Some(name) = entry(abi::DT_SONAME) else {
        return Some(file_name.to_owned());
    };
    let address = entry(abi::DT_STRTAB)?.checked_add(name)?;
    let offset = segments(abi::PT_LOAD).find_map(|loaded| {
        address
            .checked_sub(loaded.p_vaddr)
            .filter(|within| *within < loaded.p_filesz)?
            .checked_add(loaded.p_offset)
    });
    let bytes = read(offset?, 256)?;
    let name = CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?;
    (name.starts_with("lib") && !name.contains('/')).then(|| name.to_owned())
}
