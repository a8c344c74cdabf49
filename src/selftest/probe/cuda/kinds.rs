//! Each way in which a program can take a GPU's memory, and give it back.

use super::{Allocation, Cuda, Handle, OUT_OF_MEMORY, Result};
use crate::model::units::Bytes;
use crate::selftest::protocol::Kind;
use std::ffi::{c_int, c_uint};
use std::ptr::null_mut;

/// The width of pitched memory and of arrays.
const ROW_BYTES: u64 = 32 << 10;
const DEFAULT_STREAM: Handle = null_mut();

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
struct ArrayShape {
    width: u64,
    height: u64,
    format: u32,
    channels: u32,
}

/// `CUmemAllocationProp`.
#[derive(Default)]
#[repr(C)]
struct Properties {
    allocation_type: u32,
    handle_types: u32,
    location_type: u32,
    device: c_int,
    rest: [u64; 2],
}

impl Cuda {
    /// Older GPUs, and some virtual ones, lack some kinds.
    pub fn supports(&self, kind: Kind) -> Result<bool> {
        const MANAGED_MEMORY: c_int = 83;
        const VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: c_int = 102;
        const MEMORY_POOLS_SUPPORTED: c_int = 115;
        let attribute = match kind {
            Kind::Plain | Kind::Pitched | Kind::Array => return Ok(true),
            Kind::Managed => MANAGED_MEMORY,
            Kind::Virtual => VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
            Kind::Pool | Kind::Graph => MEMORY_POOLS_SUPPORTED,
        };
        let device = self.device(0)?;
        let mut value = 0;
        checked!(self, cuDeviceGetAttribute(&raw mut value => *mut c_int, attribute => c_int, device => c_int));
        Ok(value != 0)
    }

    /// `None` if CUDA is out of memory.
    pub fn try_allocate_as(&self, kind: Kind, size: Bytes) -> Result<Option<Allocation>> {
        const ATTACH_GLOBAL: c_uint = 1;
        let mut name = 0;
        let code = match kind {
            Kind::Plain => call!(self, cuMemAlloc_v2(&raw mut name => *mut u64, size.0 => u64)),
            Kind::Pitched => self.allocate_pitched(&mut name, size)?,
            Kind::Managed => {
                call!(self, cuMemAllocManaged(&raw mut name => *mut u64, size.0 => u64, ATTACH_GLOBAL => c_uint))
            }
            Kind::Array => self.create_array(&mut name, size)?,
            Kind::Virtual => self.create_physical(&mut name, size)?,
            Kind::Pool => self.allocate_in_stream(&mut name, size, DEFAULT_STREAM)?,
            Kind::Graph => self.allocate_in_graph(&mut name, size)?,
        };
        if code == OUT_OF_MEMORY {
            return Ok(None);
        }
        self.check(&format!("allocating {kind} memory"), code)?;
        Ok(Some(Allocation(name)))
    }

    pub fn free(&self, kind: Kind, Allocation(name): Allocation) -> Result<()> {
        match kind {
            Kind::Plain | Kind::Pitched | Kind::Managed => {
                checked!(self, cuMemFree_v2(name => u64))
            }
            Kind::Array => checked!(self, cuArrayDestroy(name => u64)),
            Kind::Virtual => checked!(self, cuMemRelease(name => u64)),
            Kind::Pool | Kind::Graph => {
                checked!(self, cuMemFreeAsync(name => u64, DEFAULT_STREAM => Handle))
            }
        }
        self.synchronize()
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        checked!(self, cuCtxSynchronize());
        Ok(())
    }

    // Each of these returns CUDA's code for the allocation.

    fn allocate_pitched(&self, address: &mut u64, size: Bytes) -> Result<c_int> {
        const ELEMENT_BYTES: c_uint = 4;
        let mut pitch = 0;
        Ok(call!(self, cuMemAllocPitch_v2(
            address => *mut u64,
            &raw mut pitch => *mut u64,
            ROW_BYTES => u64,
            size.0 / ROW_BYTES => u64,
            ELEMENT_BYTES => c_uint
        )))
    }

    fn create_array(&self, array: &mut u64, size: Bytes) -> Result<c_int> {
        const FLOAT: u32 = 0x20;
        let shape = ArrayShape {
            width: ROW_BYTES / 4,
            height: size.0 / ROW_BYTES,
            format: FLOAT,
            channels: 1,
        };
        Ok(call!(self, cuArrayCreate_v2(array => *mut u64, &raw const shape => *const ArrayShape)))
    }

    fn create_physical(&self, handle: &mut u64, size: Bytes) -> Result<c_int> {
        const PINNED: u32 = 1;
        const ON_A_DEVICE: u32 = 1;
        let properties = Properties {
            allocation_type: PINNED,
            location_type: ON_A_DEVICE,
            device: self.device(0)?,
            ..Properties::default()
        };
        Ok(
            call!(self, cuMemCreate(handle => *mut u64, size.0 => u64, &raw const properties => *const Properties, 0 => u64)),
        )
    }

    fn allocate_in_stream(&self, address: &mut u64, size: Bytes, stream: Handle) -> Result<c_int> {
        Ok(call!(self, cuMemAllocAsync(address => *mut u64, size.0 => u64, stream => Handle)))
    }

    /// Captures an allocation in a graph, and launches that. The memory outlives the launch.
    fn allocate_in_graph(&self, address: &mut u64, size: Bytes) -> Result<c_int> {
        const GLOBAL_CAPTURE: c_int = 0;
        let [mut stream, mut graph, mut executable] = [null_mut(); 3];
        checked!(self, cuStreamCreate(&raw mut stream => *mut Handle, 0 => c_uint));
        checked!(self, cuStreamBeginCapture_v2(stream => Handle, GLOBAL_CAPTURE => c_int));
        // Programs ask this during a capture, and the library then asks the driver about its pools.
        self.memory()?;
        let code = self.allocate_in_stream(address, size, stream)?;
        checked!(self, cuStreamEndCapture(stream => Handle, &raw mut graph => *mut Handle));
        if code != 0 {
            return Ok(code);
        }
        checked!(self, cuGraphInstantiateWithFlags(&raw mut executable => *mut Handle, graph => Handle, 0 => u64));
        let code = call!(self, cuGraphLaunch(executable => Handle, stream => Handle));
        self.synchronize()?;
        Ok(code)
    }
}
