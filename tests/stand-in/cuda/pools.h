/* Streams, pools and graphs. All work is done at once, so nothing is ever waited for. */

enum { POOL_STEP = 32 * MIB, MAX_POOLS = 64, MAX_NODES = 8 };

struct pool { struct gpu *gpu; u64 reserved, used, threshold; int is_destroyed; };
struct node { u64 address; int is_freed; };
struct graph { struct node nodes[MAX_NODES]; int count; };
struct stream { struct context *context; struct graph *capture; };
struct allocation_node { struct properties pool; u64 rest_of_pool[9], accesses, access_count, bytes, address; };

/* Each device's default pool comes first, and then the pools that were created. */
static struct pool pools[MAX_GPUS + MAX_POOLS], graph_pools[MAX_GPUS];
static int pool_count = MAX_GPUS;

/* The handles 0, 1 and 2 are the current context's default streams. */
static int is_default(struct stream *stream) { return (u64)stream <= 2; }
static struct context *context_of(struct stream *stream) { return is_default(stream) ? CURRENT : stream->context; }
static struct graph *capture_of(struct stream *stream) { return is_default(stream) ? NULL : stream->capture; }

/* While a capture is under way, some calls are refused and spoil it, unless their thread's mode is relaxed. */
enum { RELAXED = 2, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901 };
static int is_capturing, is_capture_spoilt;
static __thread int capture_mode;
#define NOT_IN_A_CAPTURE if (is_capturing && capture_mode != RELAXED) return is_capture_spoilt = 1, CAPTURE_UNSUPPORTED

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int before = capture_mode;
    capture_mode = *mode, *mode = before;
    return OK;
}

static int reserve(struct pool *pool, u64 bytes) {
    TRY(resize(pool->gpu, 0, pool->reserved, round_up(bytes, POOL_STEP)));
    pool->reserved = round_up(bytes, POOL_STEP);
    return OK;
}

static int grow_to(struct pool *pool, u64 bytes) { return bytes > pool->reserved ? reserve(pool, bytes) : OK; }
static int trim_to(struct pool *pool, u64 bytes) { return bytes >= pool->reserved ? OK : reserve(pool, bytes > pool->used ? bytes : pool->used); }

static int free_pooled(struct block *block) {
    struct pool *pool = block->pool;
    pool->used -= block->bytes;
    if (pool->is_destroyed && !pool->used) reserve(pool, 0);
    return remove_block(block);
}

static int synchronize(void) {
    for (struct pool *pool = pools; pool < pools + pool_count; pool++)
        if (!pool->is_destroyed) trim_to(pool, pool->threshold);
    return OK;
}

int cuCtxSynchronize(void) { IN_CONTEXT; return synchronize(); }
int cuStreamSynchronize(struct stream *stream) { IN_CONTEXT; return capture_of(stream) ? INVALID : synchronize(); }
int cuStreamSynchronize_ptsz(struct stream *stream) { return cuStreamSynchronize(stream); }
int cuStreamGetCtx(struct stream *stream, struct context **context) { IN_CONTEXT; *context = context_of(stream); return OK; }
int cuStreamIsCapturing(struct stream *stream, int *status) { IN_CONTEXT; *status = !!capture_of(stream); return OK; }

int cuStreamCreate(struct stream **stream, unsigned flags) {
    (void)flags;
    IN_CONTEXT;
    (*stream = calloc(1, sizeof **stream))->context = CURRENT;
    return OK;
}

int cuDeviceGetDefaultMemPool(struct pool **pool, int device) { ON_DEVICE(device); (*pool = &pools[device])->gpu = visible[device]; return OK; }
int cuDeviceGetMemPool(struct pool **pool, int device) { return cuDeviceGetDefaultMemPool(pool, device); }
int cuMemPoolTrimTo(struct pool *pool, u64 bytes) { STARTED; NOT_IN_A_CAPTURE; return trim_to(pool, bytes); }

int cuMemPoolCreate(struct pool **pool, struct properties *properties) {
    STARTED;
    (*pool = &pools[pool_count++])->gpu = gpu_at(properties->location);
    return OK;
}

int cuMemPoolDestroy(struct pool *pool) {
    STARTED;
    if (pool < pools + MAX_GPUS) return INVALID;
    pool->is_destroyed = 1;
    return pool->used ? OK : reserve(pool, 0);
}

enum { RELEASE_THRESHOLD = 4, POOL_RESERVED = 5, POOL_USED = 7 };

int cuMemPoolSetAttribute(struct pool *pool, int attribute, u64 *value) {
    STARTED;
    return attribute == RELEASE_THRESHOLD ? (pool->threshold = *value, OK) : INVALID;
}

int cuMemPoolGetAttribute(struct pool *pool, int attribute, u64 *value) {
    STARTED;
    NOT_IN_A_CAPTURE;
    /* The driver has freed it, and would read freed memory. */
    if (pool->is_destroyed) abort();
    if (attribute != POOL_RESERVED && attribute != POOL_USED) return INVALID;
    *value = attribute == POOL_USED ? pool->used : pool->reserved;
    return OK;
}

/* A node has its address at once, and its memory only when its graph is uploaded. */
static int add_node(u64 *address, struct graph *graph, struct gpu *gpu, u64 bytes) {
    struct pool *pool = &graph_pools[device_of(gpu)];
    pool->gpu = gpu;
    TRY(add_block(address, (struct block){POOLED, .bytes = bytes, .pool = pool}));
    graph->nodes[graph->count++].address = *address;
    return OK;
}

int cuMemAllocFromPoolAsync(u64 *address, u64 bytes, struct pool *pool, struct stream *stream) {
    IN_CONTEXT;
    if (capture_of(stream)) return add_node(address, capture_of(stream), pool->gpu, bytes);
    TRY(grow_to(pool, pool->used + bytes));
    TRY(add_block(address, (struct block){POOLED, .bytes = bytes, .pool = pool}));
    pool->used += bytes;
    return OK;
}

int cuMemAllocAsync(u64 *address, u64 bytes, struct stream *stream) {
    struct pool *pool;
    IN_CONTEXT;
    TRY(cuDeviceGetMemPool(&pool, device_of(context_of(stream)->gpu)));
    return cuMemAllocFromPoolAsync(address, bytes, pool, stream);
}

int cuMemFreeAsync(u64 address, struct stream *stream) {
    IN_CONTEXT;
    struct graph *graph = capture_of(stream);
    for (int at = 0; graph && at < graph->count; at++)
        if (graph->nodes[at].address == address) return graph->nodes[at].is_freed = 1, OK;
    return !graph && named(address) && named(address)->kind == POOLED ? free_pooled(named(address)) : INVALID;
}

int cuMemAllocAsync_ptsz(u64 *address, u64 bytes, struct stream *stream) { return cuMemAllocAsync(address, bytes, stream); }
int cuMemFreeAsync_ptsz(u64 address, struct stream *stream) { return cuMemFreeAsync(address, stream); }

int cuGraphCreate(struct graph **graph, unsigned flags) { STARTED; *graph = calloc(1, sizeof **graph); return flags ? INVALID : OK; }

int cuStreamBeginCapture_v2(struct stream *stream, int mode) {
    if (is_default(stream)) return INVALID;
    is_capturing = mode != RELAXED, is_capture_spoilt = 0;
    return cuGraphCreate(&stream->capture, 0);
}

int cuStreamEndCapture(struct stream *stream, struct graph **graph) {
    STARTED;
    *graph = stream->capture, stream->capture = NULL, is_capturing = 0;
    return is_capture_spoilt ? CAPTURE_INVALIDATED : OK;
}

int cuGraphInstantiateWithFlags(struct graph **executable, struct graph *graph, u64 flags) { STARTED; *executable = graph; return flags ? INVALID : OK; }

int cuGraphAddMemAllocNode(struct node **node, struct graph *graph, void *after, u64 count, struct allocation_node *parameters) {
    (void)after, (void)count;
    IN_CONTEXT;
    *node = &graph->nodes[graph->count];
    if (!gpu_at(parameters->pool.location)) return INVALID;
    return add_node(&parameters->address, graph, gpu_at(parameters->pool.location), parameters->bytes);
}

int cuGraphAddNode_v2(struct node **node, struct graph *graph, void *after, void *edges, u64 count, int *parameters) {
    enum { MEM_ALLOC = 10 };
    (void)edges;
    return *parameters == MEM_ALLOC ? cuGraphAddMemAllocNode(node, graph, after, count, (void *)(parameters + 4)) : NOT_SUPPORTED;
}

int cuGraphUpload(struct graph *graph, struct stream *stream) {
    (void)stream;
    u64 needed[MAX_GPUS] = {0};
    IN_CONTEXT;
    for (int at = 0; at < graph->count; at++) {
        struct block *block = named(graph->nodes[at].address);
        TRY(grow_to(block->pool, block->pool->used + (needed[block->pool - graph_pools] += block->bytes)));
    }
    return OK;
}

/* What a graph does not free itself stays allocated. */
int cuGraphLaunch(struct graph *graph, struct stream *stream) {
    IN_CONTEXT;
    TRY(cuGraphUpload(graph, stream));
    for (struct node *node = graph->nodes; node < graph->nodes + graph->count; node++)
        if (!node->is_freed) named(node->address)->pool->used += named(node->address)->bytes;
    return OK;
}

int cuDeviceGraphMemTrim(int device) { ON_DEVICE(device); return trim_to(&graph_pools[device], 0); }

int cuDeviceGetGraphMemAttribute(int device, int attribute, u64 *value) {
    enum { GRAPH_RESERVED = 2 };
    ON_DEVICE(device);
    *value = graph_pools[device].reserved;
    return attribute == GRAPH_RESERVED ? OK : INVALID;
}
