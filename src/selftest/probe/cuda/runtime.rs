//! NVIDIA's CUDA runtime, through which most programs reach the driver.

use super::{Cuda, Memory, OUT_OF_MEMORY, Result};
use crate::model::units::Bytes;
use procfs::process::{MMapPath, Process};
use std::ffi::{OsStr, c_int};
use std::path::PathBuf;

pub struct Runtime(Cuda);

impl Runtime {
    pub fn load(library: &OsStr) -> Result<Self> {
        Cuda::load(library).map(Self)
    }

    /// The file that the loader chose for this runtime.
    pub fn file(&self) -> Result<PathBuf> {
        let address = self.0.address_of("cudaMalloc").unwrap_or_default() as u64;
        let maps = Process::myself().and_then(|process| process.maps());
        let mut maps = maps.map_err(|error| error.to_string())?.into_iter();
        let around = maps.find(|map| (map.address.0..map.address.1).contains(&address));
        match around.map(|map| map.pathname) {
            Some(MMapPath::Path(file)) => Ok(file),
            _ => Err("cannot find the CUDA runtime's file".into()),
        }
    }

    /// Such a runtime does not start, with or without the capping library.
    pub fn is_newer_than_driver(&self) -> Result<bool> {
        const INSUFFICIENT_DRIVER: c_int = 35;
        let mut count = 0;
        let code = call!(self.0, cudaGetDeviceCount(&raw mut count => *mut c_int));
        Ok(code == INSUFFICIENT_DRIVER)
    }

    pub fn memory(&self) -> Result<Memory> {
        let mut memory = Memory::default();
        match call!(self.0, cudaMemGetInfo(&raw mut memory.free.0 => *mut u64, &raw mut memory.total.0 => *mut u64))
        {
            0 => Ok(memory),
            code => Err(format!("cudaMemGetInfo failed with error {code}")),
        }
    }

    /// The GPU's size, of which PyTorch takes its fractions.
    pub fn device_size(&self) -> Result<Bytes> {
        // `cudaDeviceProp` grows with each release, but from CUDA 10 on it has `totalGlobalMem` at byte 288.
        const TOTAL: usize = 288 / size_of::<u64>();
        let mut properties = [0; 1024];
        match call!(self.0, cudaGetDeviceProperties(properties.as_mut_ptr() => *mut u64, 0 => c_int))
        {
            0 => Ok(Bytes(properties[TOTAL])),
            code => Err(format!("cudaGetDeviceProperties failed with error {code}")),
        }
    }

    /// Returns whether CUDA had the memory.
    pub fn try_allocate(&self, size: Bytes) -> Result<bool> {
        let mut address = 0;
        match call!(self.0, cudaMalloc(&raw mut address => *mut u64, size.0 => u64)) {
            0 => Ok(true),
            OUT_OF_MEMORY => Ok(false),
            code => Err(format!("cudaMalloc failed with error {code}")),
        }
    }
}
