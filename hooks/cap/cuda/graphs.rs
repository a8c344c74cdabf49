//! Graphs that allocate. The driver backs their memory when a graph is uploaded or launched.

use crate::meter;
use crate::reserving::refuse;
use crate::types::{AllocationNode, Device, Handle, Node, Result, Stream, per_thread};
use crate::{caches, driver};
use cap::accounts::Cache;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Until a graph has a node that allocates, launches pass straight through.
static ANY_GRAPH_ALLOCATES: AtomicBool = AtomicBool::new(false);

/// Refuses only a node that could never fit. There may be room by the time that its graph is launched.
pub fn admit_node(device: Device, bytes: u64) -> Result {
    let gpu = meter::gpu_of(device)?;
    if bytes > meter::share_of(gpu)? {
        return Err(refuse(gpu, bytes));
    }
    caches::watch(Cache::Graphs(device), gpu)?;
    ANY_GRAPH_ALLOCATES.store(true, Relaxed);
    Ok(())
}

fn admit(node: Option<&AllocationNode>) -> Result {
    if let Some(node) = node
        && let Some(device) = node.pool.location.device()
    {
        return admit_node(device, node.bytes);
    }
    Ok(())
}

/// What a graph needs is known only once the driver has backed it. If that is too much, idle memory
/// is given up, and the graph has one more try.
fn upload(graph: Handle, stream: Stream) -> Result {
    driver::cuGraphUpload(graph, stream)?;
    if caches::admit_graphs()?.is_none() {
        return Ok(());
    }
    caches::trim_all();
    driver::cuGraphUpload(graph, stream)?;
    let Some(overgrown) = caches::admit_graphs()? else {
        return Ok(());
    };
    caches::trim_all();
    Err(refuse(overgrown.gpu, overgrown.by))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphAddMemAllocNode(
    node: Handle,
    graph: Handle,
    after: Handle,
    count: u64,
    parameters: Option<&AllocationNode>,
) -> Result {
    admit(parameters)?;
    driver::cuGraphAddMemAllocNode(node, graph, after, count, parameters)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphAddNode(
    node: Handle,
    graph: Handle,
    after: Handle,
    count: u64,
    parameters: Option<&Node>,
) -> Result {
    admit(parameters.and_then(Node::allocation))?;
    driver::cuGraphAddNode(node, graph, after, count, parameters)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphAddNode_v2(
    node: Handle,
    graph: Handle,
    after: Handle,
    edges: Handle,
    count: u64,
    parameters: Option<&Node>,
) -> Result {
    admit(parameters.and_then(Node::allocation))?;
    driver::cuGraphAddNode_v2(node, graph, after, edges, count, parameters)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphAddNode_v3(
    node: Handle,
    graph: Handle,
    after: Handle,
    edges: Handle,
    count: u64,
    parameters: Option<&Node>,
) -> Result {
    admit(parameters.and_then(Node::allocation))?;
    driver::cuGraphAddNode_v3(node, graph, after, edges, count, parameters)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphUpload(graph: Handle, stream: Stream) -> Result {
    if ANY_GRAPH_ALLOCATES.load(Relaxed) {
        return upload(graph, stream);
    }
    driver::cuGraphUpload(graph, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphUpload_ptsz(graph: Handle, stream: Stream) -> Result {
    if ANY_GRAPH_ALLOCATES.load(Relaxed) {
        return upload(graph, per_thread(stream));
    }
    driver::cuGraphUpload_ptsz(graph, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(graph: Handle, stream: Stream) -> Result {
    if ANY_GRAPH_ALLOCATES.load(Relaxed) {
        upload(graph, stream)?;
    }
    driver::cuGraphLaunch(graph, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch_ptsz(graph: Handle, stream: Stream) -> Result {
    if ANY_GRAPH_ALLOCATES.load(Relaxed) {
        upload(graph, per_thread(stream))?;
    }
    driver::cuGraphLaunch_ptsz(graph, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGraphMemTrim(device: Device) -> Result {
    driver::cuDeviceGraphMemTrim(device)?;
    caches::read_all();
    Ok(())
}
