"""Each kind of allocation, made through NVIDIA's own bindings in a share of 8 GiB. argv[1] names a case."""

import sys
import threading

from cuda.bindings import driver as cu

GIB = 1 << 30
MIB = 1 << 20
OUT_OF_MEMORY = cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
FLOAT = cu.CUarray_format.CU_AD_FORMAT_FLOAT
ON_DEVICE = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
ON_HOST = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA
PINNED = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED


def ok(answer):
    assert answer[0] == cu.CUresult.CUDA_SUCCESS, answer
    return answer[1] if len(answer) > 1 else None


def refused(answer):
    assert answer[0] == OUT_OF_MEMORY, answer


def free():
    return ok(cu.cuMemGetInfo())


def assert_charged(size):
    assert ROOM - free() == size, (ROOM - free()) / MIB


def gets_6_and_is_refused_3(allocate, release):
    held = ok(allocate(6 * GIB))
    assert_charged(6 * GIB)
    refused(allocate(3 * GIB))
    assert_charged(6 * GIB)
    ok(release(held))
    ok(cu.cuCtxSynchronize())
    assert_charged(0)
    ok(allocate(3 * GIB))


def on_gpu(properties, place=ON_DEVICE):
    properties.location.type = place
    properties.location.id = 0
    return properties


def physical(size, place=ON_DEVICE):
    properties = on_gpu(cu.CUmemAllocationProp(), place)
    properties.type = PINNED
    return cu.cuMemCreate(size, properties, 0)


def new_pool(place=ON_DEVICE):
    properties = on_gpu(cu.CUmemPoolProps(), place)
    properties.allocType = PINNED
    return ok(cu.cuMemPoolCreate(properties))


def shape_of(size, shape):
    shape.Width, shape.Height, shape.Format, shape.NumChannels = 1 << 14, size >> 18, FLOAT, 4
    return shape


def captured(*sizes):
    """A graph that has all these allocations at once, and then frees them. Its capture asks for the free memory."""
    stream = ok(cu.cuStreamCreate(0))
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    free()
    for address in [ok(cu.cuMemAllocAsync(size, stream)) for size in sizes]:
        ok(cu.cuMemFreeAsync(address, stream))
    return ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))


def case_plain():
    gets_6_and_is_refused_3(cu.cuMemAlloc, cu.cuMemFree)


def case_small_pieces():
    for _ in range(512):
        ok(cu.cuMemAlloc(8000))
    assert_charged(4 * MIB)


def case_pitched():
    gets_6_and_is_refused_3(lambda size: cu.cuMemAllocPitch(MIB - 100, size // MIB, 4), cu.cuMemFree)


def case_managed():
    gets_6_and_is_refused_3(lambda size: cu.cuMemAllocManaged(size, 1), cu.cuMemFree)


def case_array():
    gets_6_and_is_refused_3(
        lambda size: cu.cuArrayCreate(shape_of(size, cu.CUDA_ARRAY_DESCRIPTOR())), cu.cuArrayDestroy
    )


def case_array_3d():
    shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
    shape.Depth = 4
    gets_6_and_is_refused_3(lambda size: cu.cuArray3DCreate(shape_of(size // 4, shape)), cu.cuArrayDestroy)


def case_mipmapped_array():
    array = ok(cu.cuMipmappedArrayCreate(shape_of(4 * GIB, cu.CUDA_ARRAY3D_DESCRIPTOR()), 2))
    assert_charged(5 * GIB)
    refused(cu.cuMipmappedArrayCreate(shape_of(2 * GIB, cu.CUDA_ARRAY3D_DESCRIPTOR()), 2))
    ok(cu.cuMipmappedArrayDestroy(array))
    assert_charged(0)


def case_virtual():
    gets_6_and_is_refused_3(physical, cu.cuMemRelease)


def case_virtual_lasts_until_its_last_handle_and_mapping():
    start = int(ok(cu.cuMemAddressReserve(2 * GIB, 0, 0, 0)))
    for address in (start, start + GIB):
        handle = ok(physical(GIB))
        ok(cu.cuMemMap(address, GIB, 0, handle, 0))
        ok(cu.cuMemRelease(handle))
    assert_charged(2 * GIB)
    retained = ok(cu.cuMemRetainAllocationHandle(start + MIB))
    ok(cu.cuMemUnmap(start, 2 * GIB))
    assert_charged(GIB)
    ok(cu.cuMemRelease(retained))
    assert_charged(0)


def case_host_memory_is_not_charged():
    ok(physical(9 * GIB, ON_HOST))
    ok(cu.cuMemAllocFromPoolAsync(9 * GIB, new_pool(ON_HOST), 0))
    assert_charged(0)


def case_default_pool():
    gets_6_and_is_refused_3(lambda size: cu.cuMemAllocAsync(size, 0), lambda address: cu.cuMemFreeAsync(address, 0))


def case_own_pool():
    pool = new_pool()
    gets_6_and_is_refused_3(lambda size: cu.cuMemAllocFromPoolAsync(size, pool, 0), cu.cuMemFree)


def case_pool_pays_for_what_it_keeps_until_the_room_is_needed():
    pool = new_pool()
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    ok(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(1 << 60)))
    for _ in range(2):
        ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocFromPoolAsync(6 * GIB, pool, 0)), 0))
        ok(cu.cuCtxSynchronize())
        assert_charged(6 * GIB)
    ok(cu.cuMemAlloc(3 * GIB))
    assert_charged(3 * GIB)


def case_pool_that_would_round_past_the_share():
    ok(cu.cuMemAlloc(ROOM - 2 * MIB))
    refused(cu.cuMemAllocAsync(MIB, 0))
    assert free() == 2 * MIB


def case_destroyed_pool_lasts_until_its_last_pointer():
    pool = new_pool()
    address = ok(cu.cuMemAllocFromPoolAsync(GIB, pool, 0))
    ok(cu.cuMemPoolDestroy(pool))
    assert_charged(GIB)
    ok(cu.cuMemFreeAsync(address, 0))
    assert_charged(0)


def case_graph():
    ok(cu.cuGraphLaunch(captured(2 * GIB, 4 * GIB), 0))
    assert_charged(6 * GIB)
    refused(cu.cuGraphLaunch(captured(6 * GIB, 3 * GIB), 0))
    ok(cu.cuGraphUpload(captured(GIB), 0))
    assert_charged(GIB)
    ok(cu.cuDeviceGraphMemTrim(0))
    assert_charged(0)


def case_graph_is_captured_after_a_warm_up_that_filled_a_pool():
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    ok(cu.cuMemPoolSetAttribute(ok(cu.cuDeviceGetMemPool(0)), threshold, cu.cuuint64_t(1 << 60)))
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(4 * GIB, 0)), 0))
    ok(cu.cuGraphLaunch(captured(4 * GIB), 0))
    assert_charged(4 * GIB)


def allocation_node(graph, size):
    node = cu.CUDA_MEM_ALLOC_NODE_PARAMS()
    on_gpu(node.poolProps).allocType = PINNED
    node.bytesize = size
    ok(cu.cuGraphAddMemAllocNode(graph, None, 0, node))
    return graph


def case_graph_node():
    refused(cu.cuGraphInstantiate(allocation_node(ok(cu.cuGraphCreate(0)), 9 * GIB), 0))
    graph = allocation_node(ok(cu.cuGraphCreate(0)), 3 * GIB)
    general = cu.CUgraphNodeParams()
    general.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_MEM_ALLOC
    on_gpu(general.alloc.poolProps).allocType = PINNED
    general.alloc.bytesize = 3 * GIB
    ok(cu.cuGraphAddNode(graph, None, None, 0, general))
    ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(graph, 0)), 0))
    assert_charged(6 * GIB)


def case_child_graph():
    graph = ok(cu.cuGraphCreate(0))
    child = cu.CUgraphNodeParams()
    child.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_GRAPH
    child.graph.graph = allocation_node(ok(cu.cuGraphCreate(0)), 3 * GIB)
    ok(cu.cuGraphAddNode(graph, None, None, 0, child))
    ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(graph, 0)), 0))
    assert_charged(3 * GIB)


def case_graph_that_is_uploaded_as_it_is_instantiated():
    def uploaded(size):
        parameters = cu.CUDA_GRAPH_INSTANTIATE_PARAMS()
        parameters.flags = cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD
        return ok(cu.cuGraphInstantiateWithParams(allocation_node(ok(cu.cuGraphCreate(0)), size), parameters))

    uploaded(3 * GIB)
    assert_charged(3 * GIB)
    ok(cu.cuMemAlloc(3 * GIB))
    too_large = uploaded(6 * GIB)
    assert_charged(3 * GIB)
    refused(cu.cuGraphLaunch(too_large, 0))


def case_graph_that_allocates_nothing():
    ok(cu.cuGraphLaunch(captured(GIB), 0))
    graph = captured()
    for _ in range(10):
        ok(cu.cuGraphLaunch(graph, 0))
    assert_charged(GIB)


def case_context():
    context = ok(cu.cuCtxCreate(None, 0, 0))
    assert_charged(8 * GIB - ROOM)
    ok(cu.cuMemAlloc(5 * GIB + 512 * MIB))
    ok(physical(GIB))
    refused(cu.cuCtxCreate(None, 0, 0))
    ok(cu.cuCtxDestroy(context))
    # Virtual memory belongs to no context.
    assert_charged(GIB)


def case_context_that_ends_while_a_free_is_under_way():
    context = ok(cu.cuCtxCreate(None, 0, 0))
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(6 * GIB, 0)), 0))
    ok(cu.cuCtxDestroy(context))
    refused(cu.cuMemAlloc(8 * GIB))
    assert_charged(0)


def case_work_that_fits_never_waits():
    stream, other = ok(cu.cuStreamCreate(1)), ok(cu.cuStreamCreate(1))
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(ROOM // (32 * MIB) * 32 * MIB, stream)), stream))
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(GIB, stream)), other))
    ok(cu.cuMemAllocAsync(512 * MIB, stream))
    ok(cu.cuDevicePrimaryCtxRetain(0))
    ok(cu.cuDevicePrimaryCtxRelease(0))


def case_primary_context():
    for end in (cu.cuDevicePrimaryCtxRelease, cu.cuDevicePrimaryCtxReset):
        ok(cu.cuMemAlloc(6 * GIB))
        ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(GIB, 0)), 0))
        ok(cu.cuDevicePrimaryCtxRetain(0))
        ok(cu.cuDevicePrimaryCtxRelease(0))
        assert_charged(7 * GIB)
        ok(end(0))
        ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
        assert_charged(0)


def case_limit():
    heap = cu.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE
    default = ok(cu.cuCtxGetLimit(heap))
    ok(cu.cuCtxSetLimit(heap, default + 6 * GIB))
    assert_charged(6 * GIB)
    refused(cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_STACK_SIZE, 16 << 10))
    ok(cu.cuCtxSetLimit(heap, default))
    assert_charged(0)


def case_failed_calls_cost_nothing():
    assert cu.cuMemAllocPitch(MIB, 1024, 3)[0] == cu.CUresult.CUDA_ERROR_INVALID_VALUE
    assert cu.cuMemFree(12345)[0] == cu.CUresult.CUDA_ERROR_INVALID_VALUE
    refused(cu.cuMemAlloc(2**64 - 1))
    assert_charged(0)


def case_threads():
    def churn():
        ok(cu.cuCtxSetCurrent(CONTEXT))
        for _ in range(2000):
            code, address = cu.cuMemAlloc(2 * GIB)
            if code != OUT_OF_MEMORY:
                ok(cu.cuMemFree(address))
        finished.append(True)

    finished = []
    threads = [threading.Thread(target=churn) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(finished) == len(threads)
    assert_charged(0)


CASES = {name: case for name, case in globals().items() if name.startswith("case_")}
if len(sys.argv) == 1:
    print(*CASES)
    sys.exit()
ok(cu.cuInit(0))
assert ok(cu.cuDeviceTotalMem(0)) == 8 * GIB
CONTEXT = ok(cu.cuDevicePrimaryCtxRetain(0))
ok(cu.cuCtxSetCurrent(CONTEXT))
ROOM = free()
assert cu.cuMemGetInfo()[2] == 8 * GIB
CASES[sys.argv[1]]()
