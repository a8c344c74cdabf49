/* Plain, pitched, managed and virtual memory, and arrays. */

struct shape_2d { u64 width, height; unsigned format, channels; };
struct shape_3d { u64 width, height, depth; unsigned format, channels, flags; };

static int allocate(u64 *name, enum kind kind, u64 bytes) {
    /* With this defect, the driver takes much more than it is asked for. */
    if (kind == ARRAY && !strcmp(defect, "pads_arrays")) bytes *= 4;
    if (bytes > CURRENT->gpu->total) return OUT_OF_MEMORY;
    return add_block(name, (struct block){kind, CURRENT->gpu, round_up(bytes, bytes > MIB ? 2 * MIB : 512), .context = CURRENT});
}

int cuMemAlloc_v2(u64 *address, u64 bytes) { IN_CONTEXT; return allocate(address, PLAIN, bytes); }
int cuMemAllocManaged(u64 *address, u64 bytes, unsigned flags) { IN_CONTEXT; return flags ? allocate(address, MANAGED, bytes) : INVALID; }

int cuMemAllocPitch_v2(u64 *address, u64 *pitch, u64 row_bytes, u64 rows, unsigned element_bytes) {
    IN_CONTEXT;
    if (element_bytes != 4 && element_bytes != 8 && element_bytes != 16) return INVALID;
    return allocate(address, PLAIN, (*pitch = round_up(row_bytes, 512)) * rows);
}

int cuMemFree_v2(u64 address) {
    IN_CONTEXT;
    struct block *block = named(address);
    if (block && block->kind == POOLED) return free_pooled(block);
    return block && (block->kind == PLAIN || block->kind == MANAGED) ? remove_block(block) : INVALID;
}

int cuMemGetInfo_v2(u64 *free_bytes, u64 *total_bytes) {
    IN_CONTEXT;
    struct gpu *gpu = CURRENT->gpu;
    *total_bytes = strcmp(defect, "whole_total") ? total(gpu) : gpu->total - gpu->reserved;
    *free_bytes = free_on(gpu);
    return OK;
}

int cuMipmappedArrayCreate(u64 *array, struct shape_3d *shape, unsigned levels) {
    enum { FLOAT = 0x20 };
    u64 elements = 0;
    IN_CONTEXT;
    if (!shape || shape->format != FLOAT) return INVALID;
    for (unsigned level = 0; level < levels; level++)
        elements += (shape->width >> level ?: 1) * (shape->height >> level ?: 1) * (shape->depth >> level ?: 1);
    return allocate(array, ARRAY, elements * shape->channels * sizeof(float));
}

int cuArray3DCreate_v2(u64 *array, struct shape_3d *shape) { return cuMipmappedArrayCreate(array, shape, 1); }

int cuArrayCreate_v2(u64 *array, struct shape_2d *shape) {
    return shape ? cuArray3DCreate_v2(array, &(struct shape_3d){shape->width, shape->height, 0, shape->format, shape->channels, 0}) : INVALID;
}

int cuArrayDestroy(u64 array) { IN_CONTEXT; return named(array) && named(array)->kind == ARRAY ? remove_block(named(array)) : INVALID; }
int cuMipmappedArrayDestroy(u64 array) { return cuArrayDestroy(array); }

/* It needs no context. */
int cuMemCreate(u64 *handle, u64 bytes, struct properties *properties, u64 flags) {
    STARTED;
    ENTER(NULL);
    if (!properties || flags || bytes % (2 * MIB)) return INVALID;
    return add_block(handle, (struct block){PHYSICAL, gpu_at(properties->location), bytes, .references = 1});
}

static int release(struct block *physical) { return --physical->references ? OK : remove_block(physical); }

int cuMemRelease(u64 handle) { STARTED; return named(handle) && named(handle)->kind == PHYSICAL ? release(named(handle)) : INVALID; }

int cuMemAddressReserve(u64 *address, u64 bytes, u64 alignment, u64 wanted, u64 flags) {
    static u64 next = 1ull << 56;
    (void)alignment, (void)wanted;
    STARTED;
    *address = next, next += bytes;
    return flags ? INVALID : OK;
}

int cuMemMap(u64 address, u64 bytes, u64 offset, u64 handle, u64 flags) {
    u64 unused;
    STARTED;
    if (offset || flags || !named(handle) || named(handle)->bytes != bytes) return INVALID;
    named(handle)->references++;
    return add_block(&unused, (struct block){MAPPING, .bytes = bytes, .address = address, .mapped = named(handle)});
}

int cuMemUnmap(u64 address, u64 bytes) {
    STARTED;
    for (struct block *block = blocks; block < blocks + MAX_BLOCKS; block++)
        if (block->kind == MAPPING && block->address - address < bytes) release(block->mapped), remove_block(block);
    return OK;
}

int cuMemRetainAllocationHandle(u64 *handle, u64 address) {
    STARTED;
    for (struct block *block = blocks; block < blocks + MAX_BLOCKS; block++)
        if (block->kind == MAPPING && address - block->address < block->bytes)
            return block->mapped->references++, *handle = name_of(block->mapped), OK;
    return INVALID;
}
