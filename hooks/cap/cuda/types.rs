//! The types of `cuda.h` that the wrappers look into. A struct has only its first fields, up to the
//! last one that is read.

pub use cap::accounts::Device;
use core::cell::Cell;
use core::num::NonZeroU32;

/// A `CUresult` other than success.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Error(NonZeroU32);

impl Error {
    pub const OUT_OF_MEMORY: Self = Self(NonZeroU32::new(2).unwrap());
    #[allow(dead_code, reason = "only a session refuses so")]
    pub const NO_DEVICE: Self = Self(NonZeroU32::new(100).unwrap());
    pub const INVALID_DEVICE: Self = Self(NonZeroU32::new(101).unwrap());
    pub const INVALID_CONTEXT: Self = Self(NonZeroU32::new(201).unwrap());
    pub const NOT_READY: Self = Self(NonZeroU32::new(600).unwrap());
    pub const NOT_SUPPORTED: Self = Self(NonZeroU32::new(801).unwrap());
}

/// With no value, Rust guarantees it the layout of a `CUresult`, in which 0 is success.
pub type Result<T = ()> = core::result::Result<T, Error>;

/// A pointer that is passed on and never followed, such as a `CUcontext`.
pub type Handle = u64;
pub type Stream = Handle;

/// A pointer to where the driver puts an answer. It may be null.
pub type Out<'a, T> = Option<&'a Cell<T>>;

/// The answer of a call that has succeeded.
pub fn answer<T: Copy + Default>(out: Out<T>) -> T {
    out.map(Cell::get).unwrap_or_default()
}

/// Makes a call of our own that has one answer.
pub fn ask<T: Default>(call: impl FnOnce(Out<T>) -> Result) -> Result<T> {
    let out = Cell::default();
    call(Some(&out))?;
    Ok(out.into_inner())
}

pub const PER_THREAD_STREAM: Stream = 2;

/// A `_ptsz` call means that stream by null, and any other call needs it spelt out.
pub fn per_thread(stream: Stream) -> Stream {
    if stream == 0 {
        return PER_THREAD_STREAM;
    }
    stream
}

#[derive(Default)]
#[repr(C)]
pub struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    /// `None` for the host's memory.
    pub fn device(&self) -> Option<Device> {
        const DEVICE: u32 = 1;
        const PART_OF_DEVICE: u32 = 6;
        match self.kind {
            DEVICE => Some(self.id),
            PART_OF_DEVICE => Some(self.id & 0xff),
            _ => None,
        }
    }
}

/// The start of both `CUmemAllocationProp` and `CUmemPoolProps`.
#[derive(Default)]
#[repr(C)]
pub struct Properties {
    pub allocation_type: u32,
    handle_types: u32,
    pub location: Location,
}

/// `CUDA_ARRAY_DESCRIPTOR`. Its first version has lengths of 32 bits.
#[repr(C)]
pub struct Array2d<Length> {
    pub width: Length,
    pub height: Length,
    pub format: u32,
    pub channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`, likewise.
#[repr(C)]
pub struct Array3d<Length> {
    pub extent: [Length; 3],
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

/// The whole of `CUDA_MEM_ALLOC_NODE_PARAMS`, which the driver fills in.
#[derive(Default)]
#[repr(C)]
pub struct AllocationNode {
    pub pool: Properties,
    rest_of_pool: [u64; 9],
    accesses: Handle,
    access_count: u64,
    pub bytes: u64,
    address: u64,
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[repr(C)]
pub struct Instantiation {
    flags: u64,
    upload_stream: Stream,
    /// The driver writes it.
    error_node: Cell<Handle>,
}

impl Instantiation {
    /// The stream in which the graph is to be uploaded at once, if it is.
    pub fn upload_stream(&self) -> Option<Stream> {
        const UPLOAD: u64 = 2;
        (self.flags & UPLOAD != 0).then_some(self.upload_stream)
    }
}
