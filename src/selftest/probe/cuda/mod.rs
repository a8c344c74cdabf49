//! The few calls of CUDA's driver API that the self-test makes. They run only in a probe's process.

use crate::model::driver::CUDA;
use crate::model::gpu::GpuUuid;
use crate::model::units::Bytes;
use crate::selftest::protocol::Kind;
use libloading::Library;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

const OUT_OF_MEMORY: c_int = 2;

type Result<T> = std::result::Result<T, String>;
type Handle = *mut c_void;

/// Calls a function by name, with its arguments' types as `cuda.h` gives them, and returns its code.
macro_rules! call {
    ($cuda:expr, $name:ident($($value:expr => $type:ty),*)) => {{
        // SAFETY: the types are those of cuda.h, and every pointer is to a value that outlives the call.
        #[allow(clippy::macro_metavars_in_unsafe)]
        let code = unsafe {
            let function = $cuda.library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes());
            function.map_err(|error| error.to_string())?($($value),*)
        };
        code
    }};
}

/// Like `call!`, but returns an error unless the call succeeds.
macro_rules! checked {
    ($cuda:expr, $name:ident $arguments:tt) => {
        $cuda.check(stringify!($name), call!($cuda, $name $arguments))?
    };
}

mod kinds;
mod lookup;
mod runtime;

pub use runtime::Runtime;

pub struct Cuda {
    /// The library is never unloaded, because the driver has threads of its own.
    library: &'static Library,
}

/// An address in the GPU's memory, or a handle to some of it.
#[derive(Clone, Copy)]
pub struct Allocation(u64);

#[derive(Clone, Copy)]
pub struct Kernel(Handle);

#[derive(Default)]
pub struct Memory {
    pub free: Bytes,
    pub total: Bytes,
}

impl Cuda {
    /// Loads a library, and does not start CUDA.
    pub fn load(name: impl AsRef<OsStr>) -> Result<Self> {
        // SAFETY: its initialisers are those that every CUDA program runs.
        let library = unsafe { Library::new(name) }.map_err(|error| error.to_string())?;
        Ok(Self {
            library: Box::leak(Box::new(library)),
        })
    }

    /// Finds the library by name, as any CUDA program does.
    pub fn start() -> Result<Self> {
        let cuda = Self::load(CUDA)?;
        checked!(cuda, cuInit(0 => c_uint));
        Ok(cuda)
    }

    fn check(&self, function: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut name = null();
        call!(self, cuGetErrorName(code => c_int, &raw mut name => *mut *const c_char));
        if name.is_null() {
            return Err(format!("{function} failed with error {code}"));
        }
        // SAFETY: CUDA has pointed it at a constant string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        Err(format!("{function} failed with error {code}, {name}"))
    }

    fn device(&self, ordinal: c_int) -> Result<c_int> {
        let mut device = 0;
        checked!(self, cuDeviceGet(&raw mut device => *mut c_int, ordinal => c_int));
        Ok(device)
    }

    pub fn gpus(&self) -> Result<Vec<GpuUuid>> {
        let mut count = 0;
        checked!(self, cuDeviceGetCount(&raw mut count => *mut c_int));
        (0..count)
            .map(|ordinal| self.uuid(self.device(ordinal)?))
            .collect()
    }

    /// The UUID as NVML spells it.
    fn uuid(&self, device: c_int) -> Result<GpuUuid> {
        let mut bytes = [0; 16];
        checked!(self, cuDeviceGetUuid(bytes.as_mut_ptr() => *mut u8, device => c_int));
        let hex = format!("{:032x}", u128::from_be_bytes(bytes));
        Ok(GpuUuid(format!(
            "GPU-{}-{}-{}-{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..]
        )))
    }

    /// Starts CUDA, and creates the context that the calls below use.
    pub fn on_first_gpu() -> Result<Self> {
        let cuda = Self::start()?;
        let device = cuda.device(0)?;
        let mut context = null_mut();
        checked!(cuda, cuDevicePrimaryCtxRetain(&raw mut context => *mut Handle, device => c_int));
        checked!(cuda, cuCtxSetCurrent(context => Handle));
        Ok(cuda)
    }

    pub fn memory(&self) -> Result<Memory> {
        let mut memory = Memory::default();
        checked!(self, cuMemGetInfo_v2(&raw mut memory.free.0 => *mut u64, &raw mut memory.total.0 => *mut u64));
        Ok(memory)
    }

    /// The size of the first GPU. Asking for it needs no context.
    pub fn device_size(&self) -> Result<Bytes> {
        let device = self.device(0)?;
        let mut size = 0;
        checked!(self, cuDeviceTotalMem_v2(&raw mut size => *mut u64, device => c_int));
        Ok(Bytes(size))
    }

    /// `None` if CUDA is out of memory.
    pub fn try_allocate(&self, size: Bytes) -> Result<Option<Allocation>> {
        self.try_allocate_as(Kind::Plain, size)
    }

    pub fn allocate(&self, size: Bytes) -> Result<Allocation> {
        self.try_allocate(size)?
            .ok_or_else(|| format!("CUDA has no memory for {size}, which is within the share"))
    }

    pub fn load_kernel(&self, ptx: &str, name: &CStr) -> Result<Kernel> {
        let ptx = CString::new(ptx).map_err(|error| error.to_string())?;
        let [mut module, mut kernel] = [null_mut(); 2];
        checked!(self, cuModuleLoadData(&raw mut module => *mut Handle, ptx.as_ptr() => *const c_char));
        checked!(self, cuModuleGetFunction(&raw mut kernel => *mut Handle, module => Handle, name.as_ptr() => *const c_char));
        Ok(Kernel(kernel))
    }

    /// Runs a kernel whose only argument is an array with a number for each thread.
    pub fn run_kernel(&self, kernel: Kernel, threads: u16) -> Result<Vec<u32>> {
        let mut results = vec![0; threads.into()];
        let size = size_of_val(results.as_slice());
        let Allocation(mut address) = self.allocate(Bytes(size as u64))?;
        self.launch(kernel, threads, &mut [&mut address])?;
        checked!(self, cuMemcpyDtoH_v2(results.as_mut_ptr() => *mut u32, address => u64, size => usize));
        Ok(results)
    }

    /// Runs one block of a kernel, and waits for it.
    pub fn launch(
        &self,
        Kernel(kernel): Kernel,
        threads: u16,
        arguments: &mut [&mut u64],
    ) -> Result<()> {
        let arguments = if arguments.is_empty() {
            null_mut()
        } else {
            arguments.as_mut_ptr()
        };
        checked!(self, cuLaunchKernel(
            kernel => Handle,
            1 => c_uint, 1 => c_uint, 1 => c_uint,
            threads.into() => c_uint, 1 => c_uint, 1 => c_uint,
            0 => c_uint,
            null_mut() => Handle,
            arguments => *mut &mut u64,
            null_mut() => *mut Handle
        ));
        self.synchronize()
    }
}
