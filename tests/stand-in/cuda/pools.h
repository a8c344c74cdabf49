/* Pools. Memory that is freed in a stream serves that stream at once. It serves others, and can be trimmed,
 * only once the host has synchronised with the free. */

enum { POOL_STEP = 32 * MIB, MAX_POOLS = 256 };

/* "freeing" is the sum of its deferred frees. */
struct pool { struct gpu *gpu; u64 reserved, used, freeing, threshold; int is_destroyed; };
struct deferred { struct pool *pool; u64 bytes, moment; void *queue; struct context *context; };

/* Each device's default pool comes first, and then the pools that were created. */
static struct pool pools[MAX_GPUS + MAX_POOLS];
static int pool_count = MAX_GPUS;
static struct deferred deferred[MAX_BLOCKS];
#define EACH_DEFERRED(entry) for (struct deferred *entry = deferred; entry < deferred + MAX_BLOCKS; entry++)

static int add_node(u64 *address, struct graph *graph, struct gpu *gpu, u64 bytes);
static int add_free_node(struct graph *graph, u64 address);

static int reserve(struct pool *pool, u64 bytes) {
    TRY(resize(pool->gpu, 0, pool->reserved, round_up(bytes, POOL_STEP)));
    pool->reserved = round_up(bytes, POOL_STEP);
    return OK;
}

static u64 outstanding(struct pool *pool) { return pool->used + pool->freeing; }
static int trim_to(struct pool *pool, u64 bytes) { return bytes >= pool->reserved ? OK : reserve(pool, bytes > outstanding(pool) ? bytes : outstanding(pool)); }
static void end_if_destroyed(struct pool *pool) { if (pool->is_destroyed && !outstanding(pool)) reserve(pool, 0); }

/* Grows a pool until a stream can have this much of it. */
static int make_room(struct pool *pool, u64 bytes, struct stream *stream) {
    u64 own = 0;
    EACH_DEFERRED(entry) if (entry->pool == pool && entry->queue == queue_of(stream)) own += entry->bytes;
    u64 needed = outstanding(pool) + (bytes > own ? bytes - own : 0);
    return needed > pool->reserved ? reserve(pool, needed) : OK;
}

static void use_room(struct pool *pool, u64 bytes, struct stream *stream) {
    pool->used += bytes;
    EACH_DEFERRED(entry) {
        if (entry->pool != pool || entry->queue != queue_of(stream)) continue;
        u64 reused = entry->bytes < bytes ? entry->bytes : bytes;
        entry->bytes -= reused, pool->freeing -= reused, bytes -= reused;
    }
}

static void defer_free(struct pool *pool, u64 bytes, struct stream *stream) {
    struct deferred *entry = deferred;
    while (entry->bytes) if (++entry == deferred + MAX_BLOCKS) abort();
    *entry = (struct deferred){pool, bytes, ++moment, queue_of(stream), context_of(stream)};
    pool->used -= bytes, pool->freeing += bytes;
}

static int free_pooled(struct block *block) {
    block->pool->used -= block->bytes;
    end_if_destroyed(block->pool);
    return remove_block(block);
}

/* Completes the frees of a context, or those of a queue up to a moment. Pools then shrink to their thresholds. */
static int synchronize(struct context *context, void *queue, u64 until) {
    EACH_DEFERRED(entry)
        if (entry->bytes && entry->moment <= until && (entry->context == context || entry->queue == queue))
            entry->pool->freeing -= entry->bytes, entry->bytes = 0;
    for (struct pool *pool = pools; pool < pools + pool_count; pool++)
        if (pool->is_destroyed) end_if_destroyed(pool);
        else trim_to(pool, pool->threshold);
    return OK;
}

static void finish_work_of(struct context *context) { synchronize(context, NULL, moment); }

int cuCtxSynchronize(void) { IN_CONTEXT; return is_capturing ? spoil_capture() : synchronize(CURRENT, NULL, moment); }

int cuStreamSynchronize(struct stream *stream) {
    ON_STREAM(stream);
    NOT_IN_A_CAPTURE;
    return capture_of(stream) ? spoil_capture() : synchronize(NULL, queue_of(stream), moment);
}

int cuStreamSynchronize_ptsz(struct stream *stream) { return cuStreamSynchronize(stream); }

int cuEventSynchronize(struct event *event) {
    ON_EVENT(event);
    NOT_IN_A_CAPTURE;
    return event->is_captured ? spoil_capture() : synchronize(NULL, event->queue, event->moment);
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
    end_if_destroyed(pool);
    return OK;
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

int cuMemAllocFromPoolAsync(u64 *address, u64 bytes, struct pool *pool, struct stream *stream) {
    ON_STREAM(stream);
    if (capture_of(stream)) return add_node(address, capture_of(stream), pool->gpu, bytes);
    /* With this defect, what a pool has free is in pieces that are too small. */
    if (!strcmp(defect, "fragments") && pool->reserved > pool->used) TRY(reserve(pool, pool->reserved + bytes));
    TRY(make_room(pool, bytes, stream));
    TRY(add_block(address, (struct block){POOLED, .bytes = bytes, .pool = pool}));
    use_room(pool, bytes, stream);
    return OK;
}

int cuMemAllocAsync(u64 *address, u64 bytes, struct stream *stream) {
    struct pool *pool;
    ON_STREAM(stream);
    TRY(cuDeviceGetMemPool(&pool, device_of(context_of(stream)->gpu)));
    return cuMemAllocFromPoolAsync(address, bytes, pool, stream);
}

int cuMemFreeAsync(u64 address, struct stream *stream) {
    ON_STREAM(stream);
    struct block *block = named(address);
    if (capture_of(stream)) return add_free_node(capture_of(stream), address);
    if (!block || block->kind != POOLED) return INVALID;
    defer_free(block->pool, block->bytes, stream);
    return remove_block(block);
}

int cuMemAllocAsync_ptsz(u64 *address, u64 bytes, struct stream *stream) { return cuMemAllocAsync(address, bytes, stream); }
int cuMemFreeAsync_ptsz(u64 address, struct stream *stream) { return cuMemFreeAsync(address, stream); }
