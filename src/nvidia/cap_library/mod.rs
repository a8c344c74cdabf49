//! The capping libraries on the host: their copies for each driver, and whether they may be used.

pub mod exports;
mod proof;
pub mod session;

use super::driver::Driver;
use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::host::files::{self, Durability, PUBLIC_FILE};
use crate::host::logging::OrLog;
use crate::model::driver::{COMPAT_FRONT, NUMBERING_ONLY, TRIPWIRE};
use crate::model::fault::Fault;
use crate::model::gpu::Inventory;
use crate::model::rules::Enforce;
use exports::{CUDA_FRONT, NVML_FRONT};
use nix::unistd::{AccessFlags, access};
use std::fs;
use std::path::PathBuf;

const TRIPWIRE_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libtfgpu-tripwire.so"));
pub const HASH: &str = env!("TFGPU_CAP_HASH");

/// The libraries of this tfgpu, for one version of the driver.
pub struct CapLibrary {
    /// The directory's files are never changed, because running workloads use them.
    pub folder: PathBuf,
    driver_version: String,
}

/// Records on each GPU whether the library can hold a share of it. Unless it `may_write` a missing
/// library, it only foresees whether a real start could.
pub fn assess(inventory: &mut Inventory, driver: &Driver, config: &Config, may_write: bool) {
    if config.enforce == Enforce::Off {
        return;
    }
    let library = CapLibrary::of(config, &inventory.driver_version);
    let proof = library.proof();
    let needs_proof = config.enforce != Enforce::Library;
    if needs_proof && proof.models.is_empty() {
        return;
    }
    let is_usable = if may_write || library.is_written() {
        library
            .prepare(driver)
            .or_log("prepare the capping library")
            .is_some()
    } else {
        library.could_be_prepared()
    };
    if !is_usable {
        return;
    }
    for gpu in &mut inventory.gpus {
        gpu.library_ready = gpu.mig.is_none() && (!needs_proof || proof.models.contains(&gpu.name));
        gpu.can_resize = gpu.library_ready && (!needs_proof || proof.resized.contains(&gpu.name));
        gpu.serves_sessions =
            gpu.can_resize && (!needs_proof || proof.sessions.contains(&gpu.name));
    }
}

/// Whether the self-test has ever saved a result on this host, for any driver. Its users then expect caps.
pub fn was_ever_tested(config: &Config) -> bool {
    let copies = CapLibrary::of(config, "").all_copies();
    copies.iter().any(|folder| proof::is_in(folder))
}

impl CapLibrary {
    pub fn of(config: &Config, driver_version: &str) -> Self {
        let all = config
            .cap_dir
            .clone()
            .unwrap_or(config.data_dir.join("cap"));
        Self {
            folder: all.join(format!("{}-{HASH}", driver_version.replace('/', ""))),
            driver_version: driver_version.to_owned(),
        }
    }

    pub fn is_written(&self) -> bool {
        // It is written last.
        self.folder.join(TRIPWIRE).exists()
    }

    /// Removes the copies for other drivers and other releases of tfgpu, except those that are `used`. One
    /// that has a proof stays until this one has been tested, because it shows that a proof was lost.
    pub fn remove_others_but(&self, used: &[PathBuf]) {
        for folder in self.all_copies() {
            let is_evidence = proof::is_in(&folder) && !proof::is_in(&self.folder);
            let is_used = used
                .iter()
                .any(|used| used.file_name() == folder.file_name());
            if folder != self.folder && !is_evidence && !is_used {
                fs::remove_dir_all(&folder).or_log(format_args!("remove {}", folder.display()));
            }
        }
    }

    fn all_copies(&self) -> Vec<PathBuf> {
        let entries = files::list(self.folder.parent().unwrap_or(&self.folder));
        entries.iter().map(fs::DirEntry::path).collect()
    }

    /// Writes the libraries if they are missing, which usually takes root, and checks that they can run.
    pub fn prepare(&self, driver: &Driver) -> std::result::Result<(), Fault> {
        let folder = self.folder.display();
        if !self.is_written()
            && let Err(error) = self.write(driver)
        {
            return Err(Fault::new(
                error.summary,
                "run sudo tfgpu doctor, which writes it",
            ));
        }
        if files::is_noexec(&self.folder) {
            return Err(Fault::new(
                format!("{folder} is on a file system that is mounted noexec"),
                "set data_dir to a directory on another",
            ));
        }
        Ok(())
    }

    fn could_be_prepared(&self) -> bool {
        let nearest = self.folder.ancestors().find(|folder| folder.exists());
        nearest.is_some_and(|folder| {
            access(folder, AccessFlags::W_OK).is_ok() && !files::is_noexec(folder)
        })
    }

    fn write(&self, driver: &Driver) -> Result<()> {
        let doing = &format!("write the capping library to {}", self.folder.display());
        files::make_folders(&self.folder).context(doing)?;
        let real_cuda = driver.files(&self.driver_version)?.cuda();
        let mut libraries = Vec::new();
        for (front, real) in [(&CUDA_FRONT, &real_cuda), (&NVML_FRONT, &driver.nvml)] {
            libraries.push((front.name.into(), front.fitted_to(real)?));
            libraries.push((
                format!("{NUMBERING_ONLY}{}", front.name),
                front.numbering_only(real)?,
            ));
        }
        libraries.push((COMPAT_FRONT.into(), CUDA_FRONT.with_every_wrapper()?));
        libraries.push((TRIPWIRE.into(), TRIPWIRE_BYTES.to_vec()));
        for (name, bytes) in libraries {
            let path = self.folder.join(name);
            files::replace(&path, &bytes, Durability::Synced, PUBLIC_FILE).context(doing)?;
            files::copy_selinux_label(&real_cuda, &path).or_log("label the capping library");
        }
        Ok(())
    }
}
