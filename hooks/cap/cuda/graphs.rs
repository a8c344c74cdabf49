//! Graphs that allocate. The driver backs their memory when a graph is uploaded or launched.

use crate::caches::Overgrown;
use crate::reserving::{Try, fit, make_room, refuse};
use crate::streams::is_capturing;
use crate::types::{Device, Handle, Instantiation, Out, Result, Stream, answer, ask, per_thread};
use crate::{caches, driver, frees, meter};
use alloc::collections::BTreeSet;
use alloc::{vec, vec::Vec};
use cap::accounts::Cache;
use cap::per_process::PerProcess;
use core::cell::Cell;
use core::ptr::null_mut;

/// The executable graphs that allocate. Launches of all others pass straight through.
static ALLOCATING: PerProcess<BTreeSet<Handle>> = PerProcess::new();

fn nodes_of(graph: Handle) -> Result<Vec<Handle>> {
    let count = ask(|count| driver::cuGraphGetNodes(graph, null_mut(), count))?;
    let mut nodes = vec![0; count];
    if count > 0 {
        driver::cuGraphGetNodes(graph, nodes.as_mut_ptr(), Some(&Cell::new(count)))?;
    }
    Ok(nodes)
}

/// Returns whether the graph allocates on a GPU. It refuses only a node that could never fit, because there
/// may be room by the time that the graph is launched.
fn admit(graph: Handle) -> Result<bool> {
    const CHILD_GRAPH: u32 = 4;
    const MEM_ALLOC: u32 = 10;
    let mut allocates = false;
    for node in nodes_of(graph)? {
        allocates |= match ask(|kind| driver::cuGraphNodeGetType(node, kind))? {
            CHILD_GRAPH => admit(ask(|child| {
                driver::cuGraphChildGraphNodeGetGraph(node, child)
            })?)?,
            MEM_ALLOC => admit_allocation(node)?,
            _ => false,
        };
    }
    Ok(allocates)
}

fn admit_allocation(node: Handle) -> Result<bool> {
    let allocation = ask(|parameters| driver::cuGraphMemAllocNodeGetParams(node, parameters))?;
    let Some(device) = allocation.pool.location.device() else {
        return Ok(false);
    };
    let gpu = meter::gpu_of(device)?;
    if allocation.bytes > meter::size_of_share(gpu)?.ceiling {
        return Err(refuse(gpu, allocation.bytes, None));
    }
    caches::watch(Cache::Graphs(device), gpu)?;
    Ok(true)
}

/// `uploads_in` is the stream in which the call also uploads the graph, if it does.
fn instantiate(
    executable: Out<Handle>,
    graph: Handle,
    uploads_in: Option<Stream>,
    call: impl FnOnce() -> Result,
) -> Result {
    let allocates = admit(graph)?;
    call()?;
    let executable = answer(executable);
    if !allocates {
        // A graph that has been destroyed may have had this handle.
        ALLOCATING.with(|graphs| graphs.remove(&executable));
        return Ok(());
    }
    ALLOCATING.with(|graphs| graphs.insert(executable));
    if let Some(stream) = uploads_in {
        // Memory that does not fit is given back, and the launch is then refused.
        upload(executable, stream).unwrap_or_default();
    }
    Ok(())
}

fn takes_memory(executable: Handle, stream: Stream) -> bool {
    ALLOCATING.with(|graphs| graphs.contains(&executable)) && !is_capturing(stream)
}

/// What a graph needs is known only once the driver has backed it. If that is too much, idle memory
/// is given up, and the graph is tried again as any allocation would be.
fn upload(executable: Handle, stream: Stream) -> Result {
    let try_once = || {
        driver::cuGraphUpload(executable, stream)?;
        let overgrown = caches::admit_graphs()?;
        if let Some(overgrown) = &overgrown {
            frees::note(stream);
            make_room(overgrown.gpu);
        }
        Ok(overgrown)
    };
    let Some(Overgrown { gpu, .. }) = try_once()? else {
        return Ok(());
    };
    fit(gpu, || {
        Ok(try_once()?.map_or(Try::Fitted(()), |overgrown| Try::Lacked(overgrown.by)))
    })
}

fn launch(executable: Handle, stream: Stream, call: impl FnOnce() -> Result) -> Result {
    if !takes_memory(executable, stream) {
        return call();
    }
    upload(executable, stream)?;
    call()?;
    // The graph keeps even what it frees until it has run.
    frees::note(stream);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiate(
    executable: Out<Handle>,
    graph: Handle,
    error_node: Handle,
    log: Handle,
    log_bytes: u64,
) -> Result {
    instantiate(executable, graph, None, || {
        driver::cuGraphInstantiate(executable, graph, error_node, log, log_bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiate_v2(
    executable: Out<Handle>,
    graph: Handle,
    error_node: Handle,
    log: Handle,
    log_bytes: u64,
) -> Result {
    instantiate(executable, graph, None, || {
        driver::cuGraphInstantiate_v2(executable, graph, error_node, log, log_bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(
    executable: Out<Handle>,
    graph: Handle,
    flags: u64,
) -> Result {
    instantiate(executable, graph, None, || {
        driver::cuGraphInstantiateWithFlags(executable, graph, flags)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithParams(
    executable: Out<Handle>,
    graph: Handle,
    parameters: Option<&Instantiation>,
) -> Result {
    let stream = parameters.and_then(Instantiation::upload_stream);
    instantiate(executable, graph, stream, || {
        driver::cuGraphInstantiateWithParams(executable, graph, parameters)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithParams_ptsz(
    executable: Out<Handle>,
    graph: Handle,
    parameters: Option<&Instantiation>,
) -> Result {
    let stream = parameters.and_then(Instantiation::upload_stream);
    instantiate(executable, graph, stream.map(per_thread), || {
        driver::cuGraphInstantiateWithParams_ptsz(executable, graph, parameters)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphUpload(executable: Handle, stream: Stream) -> Result {
    if takes_memory(executable, stream) {
        return upload(executable, stream);
    }
    driver::cuGraphUpload(executable, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphUpload_ptsz(executable: Handle, stream: Stream) -> Result {
    if takes_memory(executable, per_thread(stream)) {
        return upload(executable, per_thread(stream));
    }
    driver::cuGraphUpload_ptsz(executable, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: Handle, stream: Stream) -> Result {
    launch(executable, stream, || {
        driver::cuGraphLaunch(executable, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch_ptsz(executable: Handle, stream: Stream) -> Result {
    launch(executable, per_thread(stream), || {
        driver::cuGraphLaunch_ptsz(executable, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGraphMemTrim(device: Device) -> Result {
    driver::cuDeviceGraphMemTrim(device)?;
    caches::read_all();
    Ok(())
}
