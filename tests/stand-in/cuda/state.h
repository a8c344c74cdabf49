/* The GPUs, contexts and blocks of memory that the rest of the stand-in libcuda shares. */
#include <pthread.h>

enum {
    INVALID = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101, NO_CONTEXT = 201,
    NO_JIT_COMPILER = 221, NOT_FOUND = 500, NOT_SUPPORTED = 801, UNKNOWN = 999
};
enum { MIB = 1 << 20, CONTEXT_BYTES = 530 * MIB, MAX_BLOCKS = 1024, MAX_CONTEXTS = 16 };

struct context { struct gpu *gpu; int is_active, retains; u64 limits[3], bytes; };
enum kind { FREE, PLAIN, MANAGED, ARRAY, PHYSICAL, MAPPING, POOLED };
struct block {
    enum kind kind;
    /* It is NULL for the host's memory. */
    struct gpu *gpu;
    u64 bytes;
    struct context *context;
    /* Of physical memory: its handles and its mappings. */
    int references;
    /* Of a mapping. */
    u64 address;
    struct block *mapped;
    struct pool *pool;
};
struct location { int type, id; };
/* The start of CUmemAllocationProp and of CUmemPoolProps. */
struct properties { int type, handle_types; struct location location; };

static struct gpu *visible[MAX_GPUS];
static int visible_count;
/* It is NULL before cuInit, and in a forked child, where CUDA cannot be used. */
static struct row *own_row;
static struct block blocks[MAX_BLOCKS];
static __thread struct context *context_stack[MAX_CONTEXTS];
static __thread int context_depth;
#define CURRENT context_stack[context_depth]

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void unlock(int *unused) { (void)unused; pthread_mutex_unlock(&mutex); }

/* Every call starts with one of these. */
#define STARTED \
    if (!own_row) return NOT_INITIALIZED; \
    __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&mutex)
#define ON_DEVICE(device) STARTED; if (device < 0 || device >= visible_count) return INVALID_DEVICE; ENTER(visible[device])
#define IN_CONTEXT STARTED; if (!CURRENT || !CURRENT->is_active) return NO_CONTEXT; ENTER(CURRENT->gpu)
#define TRY(call) do { int code = call; if (code) return code; } while (0)

static u64 round_up(u64 bytes, u64 step) { return (bytes + step - 1) / step * step; }

static int device_of(struct gpu *gpu) {
    int device = 0;
    while (visible[device] != gpu) device++;
    return device;
}

static struct gpu *gpu_at(struct location location) {
    enum { ON_A_DEVICE = 1 };
    return location.type == ON_A_DEVICE && location.id < visible_count ? visible[location.id] : NULL;
}

static u64 total(struct gpu *gpu) {
    u64 cap = own_cap(gpu), capacity = gpu->total - gpu->reserved;
    return cap < capacity ? cap : capacity;
}

static u64 free_on(struct gpu *gpu) {
    u64 on_gpu = gpu->total - gpu->reserved - gpu->used - used_by_cuda(gpu);
    if (!*memacct || !strcmp(defect, "ignores_cap")) return on_gpu;
    u64 under_cap = total(gpu) - own_row->bytes[gpu - gpus];
    return under_cap < on_gpu ? under_cap : on_gpu;
}

/* Changes what this process has on a GPU. Like the driver, it has one lock for all processes. */
static int resize(struct gpu *gpu, int is_managed, u64 before, u64 after) {
    if (!gpu) return OK;
    flock(use_file, LOCK_EX);
    int fits = after <= before || after - before <= free_on(gpu);
    if (fits) (is_managed ? own_row->managed : own_row->bytes)[gpu - gpus] += after - before;
    if (after > before && used_by_cuda(gpu) > use->peak[gpu - gpus]) use->peak[gpu - gpus] = used_by_cuda(gpu);
    flock(use_file, LOCK_UN);
    return fits ? OK : OUT_OF_MEMORY;
}

/* A block's pointer or handle. As with the driver, one that is freed is soon given out again. */
static u64 name_of(struct block *block) { return (u64)(block - blocks + 1) << 40; }

static struct block *named(u64 name) {
    u64 index = (name >> 40) - 1;
    return index < MAX_BLOCKS && name_of(&blocks[index]) == name && blocks[index].kind ? &blocks[index] : NULL;
}

static int has_own_memory(struct block *block) { return block->kind != MAPPING && block->kind != POOLED; }

static int add_block(u64 *name, struct block new) {
    struct block *block = blocks;
    if (!name || !new.bytes) return INVALID;
    while (block->kind) if (++block == blocks + MAX_BLOCKS) return OUT_OF_MEMORY;
    if (has_own_memory(&new)) TRY(resize(new.gpu, new.kind == MANAGED, 0, new.bytes));
    *block = new;
    *name = name_of(block);
    return OK;
}

static int remove_block(struct block *block) {
    if (has_own_memory(block)) resize(block->gpu, block->kind == MANAGED, block->bytes, 0);
    *block = (struct block){0};
    return OK;
}
