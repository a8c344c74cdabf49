//! NVIDIA's own functions: those that are wrapped, and those that the wrappers ask.

#![allow(clippy::too_many_arguments)]

use crate::types::{
    AllocationNode, Array2d, Array3d, Device, Error, Handle, Instantiation, Location, Out,
    Properties, Result, Stream,
};
use cap::loader::{Address, Library, LibraryPath};
use core::cell::Cell;

pub static PATH: LibraryPath = LibraryPath::unknown();

pub fn start() {
    if let Some(library) = Library::already_loaded(c"libtfgpu-cuda.so") {
        bind(library);
        PATH.find(library.find(c"cuInit"));
    }
}

/// Makes a call of our own. During a stream capture, a call about a pool would otherwise end the
/// program's capture with an error.
pub fn beside_any_capture<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    const RELAXED: u32 = 2;
    let mode = Cell::new(RELAXED);
    cuThreadExchangeStreamCaptureMode(Some(&mode))?;
    let outcome = call();
    cuThreadExchangeStreamCaptureMode(Some(&mode))?;
    outcome
}

cap::functions! {
    missing = Err(Error::NOT_SUPPORTED);
    after = crate::after_call;

    fn cuInit(flags: u32) -> Result;
    fn cuGetProcAddress(name: Handle, function: Out<Address>, version: i32, flags: u64) -> Result;
    fn cuGetProcAddress_v2(name: Handle, function: Out<Address>, version: i32, flags: u64, status: Handle) -> Result;

    fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: Device) -> Result;
    fn cuDeviceGetAttribute(value: Out<u32>, attribute: u32, device: Device) -> Result;
    fn cuDeviceTotalMem(total: Out<u32>, device: Device) -> Result;
    fn cuDeviceTotalMem_v2(total: Out<u64>, device: Device) -> Result;
    fn cuMemGetInfo(free: Out<u32>, total: Out<u32>) -> Result;
    fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Result;

    fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: Device) -> Result;
    fn cuDevicePrimaryCtxRelease(device: Device) -> Result;
    fn cuDevicePrimaryCtxRelease_v2(device: Device) -> Result;
    fn cuDevicePrimaryCtxReset(device: Device) -> Result;
    fn cuDevicePrimaryCtxReset_v2(device: Device) -> Result;
    fn cuDevicePrimaryCtxGetState(device: Device, flags: Out<u32>, active: Out<i32>) -> Result;
    fn cuCtxCreate(context: Out<Handle>, flags: u32, device: Device) -> Result;
    fn cuCtxCreate_v2(context: Out<Handle>, flags: u32, device: Device) -> Result;
    fn cuCtxCreate_v3(context: Out<Handle>, affinities: Handle, count: i32, flags: u32, device: Device) -> Result;
    fn cuCtxCreate_v4(context: Out<Handle>, parameters: Handle, flags: u32, device: Device) -> Result;
    fn cuCtxDestroy(context: Handle) -> Result;
    fn cuCtxDestroy_v2(context: Handle) -> Result;
    fn cuGreenCtxDestroy(green: Handle) -> Result;
    fn cuCtxFromGreenCtx(context: Out<Handle>, green: Handle) -> Result;
    fn cuCtxGetCurrent(context: Out<Handle>) -> Result;
    fn cuCtxGetDevice(device: Out<Device>) -> Result;
    fn cuCtxPushCurrent_v2(context: Handle) -> Result;
    fn cuCtxPopCurrent_v2(context: Out<Handle>) -> Result;
    fn cuCtxGetLimit(value: Out<u64>, limit: u32) -> Result;
    fn cuCtxSetLimit(limit: u32, value: u64) -> Result;

    fn cuMemAlloc(address: Out<u32>, bytes: u32) -> Result;
    fn cuMemAlloc_v2(address: Out<u64>, bytes: u64) -> Result;
    fn cuMemAllocPitch(address: Out<u32>, pitch: Out<u32>, row_bytes: u32, rows: u32, element_bytes: u32) -> Result;
    fn cuMemAllocPitch_v2(address: Out<u64>, pitch: Out<u64>, row_bytes: u64, rows: u64, element_bytes: u32) -> Result;
    fn cuMemAllocManaged(address: Out<u64>, bytes: u64, flags: u32) -> Result;
    fn cuMemFree(address: u32) -> Result;
    fn cuMemFree_v2(address: u64) -> Result;

    fn cuArrayCreate(array: Out<Handle>, shape: Option<&Array2d<u32>>) -> Result;
    fn cuArrayCreate_v2(array: Out<Handle>, shape: Option<&Array2d<u64>>) -> Result;
    fn cuArray3DCreate(array: Out<Handle>, shape: Option<&Array3d<u32>>) -> Result;
    fn cuArray3DCreate_v2(array: Out<Handle>, shape: Option<&Array3d<u64>>) -> Result;
    fn cuMipmappedArrayCreate(array: Out<Handle>, shape: Option<&Array3d<u64>>, levels: u32) -> Result;
    fn cuArrayDestroy(array: Handle) -> Result;
    fn cuMipmappedArrayDestroy(array: Handle) -> Result;

    fn cuMemCreate(handle: Out<Handle>, bytes: u64, properties: Option<&Properties>, flags: u64) -> Result;
    fn cuMemRelease(handle: Handle) -> Result;
    fn cuMemRetainAllocationHandle(handle: Out<Handle>, address: u64) -> Result;
    fn cuMemMap(address: u64, bytes: u64, offset: u64, handle: Handle, flags: u64) -> Result;
    fn cuMemUnmap(address: u64, bytes: u64) -> Result;

    fn cuMemPoolCreate(pool: Out<Handle>, properties: Option<&Properties>) -> Result;
    fn cuDeviceGetMemPool(pool: Out<Handle>, device: Device) -> Result;
    fn cuDeviceGetDefaultMemPool(pool: Out<Handle>, device: Device) -> Result;
    fn cuMemGetMemPool(pool: Out<Handle>, location: Option<&Location>, allocation_type: u32) -> Result;
    fn cuMemGetDefaultMemPool(pool: Out<Handle>, location: Option<&Location>, allocation_type: u32) -> Result;
    fn cuMemPoolGetAttribute(pool: Handle, attribute: u32, value: Out<u64>) -> Result;
    fn cuMemPoolTrimTo(pool: Handle, bytes: u64) -> Result;
    fn cuMemPoolDestroy(pool: Handle) -> Result;
    fn cuMemAllocAsync(address: Out<u64>, bytes: u64, stream: Stream) -> Result;
    fn cuMemAllocAsync_ptsz(address: Out<u64>, bytes: u64, stream: Stream) -> Result;
    fn cuMemAllocFromPoolAsync(address: Out<u64>, bytes: u64, pool: Handle, stream: Stream) -> Result;
    fn cuMemAllocFromPoolAsync_ptsz(address: Out<u64>, bytes: u64, pool: Handle, stream: Stream) -> Result;
    fn cuMemFreeAsync(address: u64, stream: Stream) -> Result;
    fn cuMemFreeAsync_ptsz(address: u64, stream: Stream) -> Result;

    fn cuStreamGetCtx(stream: Stream, context: Out<Handle>) -> Result;
    fn cuStreamGetGreenCtx(stream: Stream, green: Out<Handle>) -> Result;
    fn cuStreamIsCapturing(stream: Stream, status: Out<u32>) -> Result;
    fn cuThreadExchangeStreamCaptureMode(mode: Out<u32>) -> Result;
    fn cuStreamSynchronize(stream: Stream) -> Result;
    fn cuStreamSynchronize_ptsz(stream: Stream) -> Result;
    fn cuEventCreate(event: Out<Handle>, flags: u32) -> Result;
    fn cuEventRecord(event: Handle, stream: Stream) -> Result;
    fn cuEventQuery(event: Handle) -> Result;
    fn cuEventDestroy_v2(event: Handle) -> Result;
    fn cuEventSynchronize(event: Handle) -> Result;
    fn cuCtxSynchronize() -> Result;
    fn cuCtxSynchronize_v2(context: Handle) -> Result;

    fn cuGraphGetNodes(graph: Handle, nodes: *mut Handle, count: Out<usize>) -> Result;
    fn cuGraphNodeGetType(node: Handle, kind: Out<u32>) -> Result;
    fn cuGraphChildGraphNodeGetGraph(node: Handle, graph: Out<Handle>) -> Result;
    fn cuGraphMemAllocNodeGetParams(node: Handle, parameters: Out<AllocationNode>) -> Result;
    fn cuGraphInstantiate(executable: Out<Handle>, graph: Handle, error_node: Handle, log: Handle, log_bytes: u64) -> Result;
    fn cuGraphInstantiate_v2(executable: Out<Handle>, graph: Handle, error_node: Handle, log: Handle, log_bytes: u64) -> Result;
    fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, flags: u64) -> Result;
    fn cuGraphInstantiateWithParams(executable: Out<Handle>, graph: Handle, parameters: Option<&Instantiation>) -> Result;
    fn cuGraphInstantiateWithParams_ptsz(executable: Out<Handle>, graph: Handle, parameters: Option<&Instantiation>) -> Result;
    fn cuGraphUpload(graph: Handle, stream: Stream) -> Result;
    fn cuGraphUpload_ptsz(graph: Handle, stream: Stream) -> Result;
    fn cuGraphLaunch(graph: Handle, stream: Stream) -> Result;
    fn cuGraphLaunch_ptsz(graph: Handle, stream: Stream) -> Result;
    fn cuDeviceGetGraphMemAttribute(device: Device, attribute: u32, value: Out<u64>) -> Result;
    fn cuDeviceGraphMemTrim(device: Device) -> Result;
}
