/* Makes the moves that its arguments name, each as "VERB,A,B,MIB", and prints a line for each: CUDA's code, and
 * the MiB that the stand-in then holds. tests/suite/cap/moves.rs describes them. */
#include "driver.h"

enum { PLAIN, PITCHED, MANAGED, ARRAY, VIRTUAL, DEFAULT_POOL, OWN_POOL, DESTROYED_POOL, GRAPH };
enum { STREAMS = 4, MAX_MOVES = 256, ROW = 1 << 20 };

static struct { int kind; u64 name; } held[MAX_MOVES];
static int held_count;
static void *streams[STREAMS], *own_pool, *captured;
static struct { int type, handle_types, location, device; u64 rest[9]; } on_gpu = {1, 0, 1, 0, {0}};

/* Only one capture can be under way, so the move's own takes the place of the idle one. */
static void end_capture(void) {
    void *graph;
    if (captured) CHECK(CUDA(cuStreamEndCapture)(captured, &graph));
    captured = NULL;
}

static int launch(u64 *address, u64 bytes, void *stream, int frees) {
    void *graph;
    end_capture();
    CHECK(CUDA(cuStreamBeginCapture_v2)(captured = streams[1], 0));
    CHECK(CUDA(cuMemAllocAsync)(address, bytes, captured));
    if (frees) CHECK(CUDA(cuMemFreeAsync)(*address, captured));
    CHECK(CUDA(cuStreamEndCapture)(captured, &graph));
    captured = NULL;
    return CUDA(cuGraphInstantiateWithFlags)(&graph, graph, 0ull) ?: CUDA(cuGraphLaunch)(graph, stream);
}

static int take_from_destroyed_pool(u64 *name, u64 bytes, void *stream) {
    void *pool;
    CHECK(CUDA(cuMemPoolCreate)(&pool, &on_gpu));
    int code = CUDA(cuMemAllocFromPoolAsync)(name, bytes, pool, stream);
    CHECK(CUDA(cuMemPoolDestroy)(pool));
    return code;
}

static int take(int kind, u64 *name, u64 bytes, void *stream) {
    struct { u64 width, height; unsigned format, channels; } shape = {ROW / 4, bytes / ROW, 0x20, 1};
    u64 pitch;
    switch (kind) {
    case PLAIN: return CUDA(cuMemAlloc_v2)(name, bytes);
    case PITCHED: return CUDA(cuMemAllocPitch_v2)(name, &pitch, (u64)ROW, bytes / ROW, 4);
    case MANAGED: return CUDA(cuMemAllocManaged)(name, bytes, 1);
    case ARRAY: return CUDA(cuArrayCreate_v2)(name, &shape);
    case VIRTUAL: return CUDA(cuMemCreate)(name, bytes, &on_gpu, 0ull);
    case DEFAULT_POOL: return CUDA(cuMemAllocAsync)(name, bytes, stream);
    case OWN_POOL: return CUDA(cuMemAllocFromPoolAsync)(name, bytes, own_pool, stream);
    case DESTROYED_POOL: return take_from_destroyed_pool(name, bytes, stream);
    default: return launch(name, bytes, stream, 0);
    }
}

/* One stream past the last means no stream. */
static int give_back(int which, int stream) {
    int kind = held[which].kind;
    u64 name = held[which].name;
    held[which] = held[--held_count];
    if (kind == ARRAY) return CUDA(cuArrayDestroy)(name);
    if (kind == VIRTUAL) return CUDA(cuMemRelease)(name);
    return kind >= DEFAULT_POOL && stream < STREAMS ? CUDA(cuMemFreeAsync)(name, streams[stream]) : CUDA(cuMemFree_v2)(name);
}

static int move(char verb, int which, int stream, u64 bytes) {
    u64 unused;
    int code;
    switch (verb) {
    case 't':
        code = take(held[held_count].kind = which, &held[held_count].name, bytes, streams[stream]);
        held_count += !code;
        return code;
    case 'f': return held_count ? give_back(which % held_count, stream) : 0;
    case 'g': return launch(&unused, bytes, streams[stream], 1);
    case 'c':
        end_capture();
        CHECK(CUDA(cuStreamCreate)(&captured, 1));
        return CUDA(cuStreamBeginCapture_v2)(captured, 0);
    default:
        end_capture();
        return stream < STREAMS ? CUDA(cuStreamSynchronize)(streams[stream]) : CUDA(cuCtxSynchronize)();
    }
}

int main(int count, char **moves) {
    enum { RELEASE_THRESHOLD = 4 };
    u64 (*really_held)(void) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "standInHeld"), keep_all = -1, mib;
    void *green;
    CHECK(use_device(0));
    CHECK(CUDA(cuStreamCreate)(&streams[1], 1) ?: CUDA(cuStreamCreate)(&streams[2], 1));
    CHECK(CUDA(cuGreenCtxCreate)(&green, NULL, 0, 1) ?: CUDA(cuGreenCtxStreamCreate)(&streams[3], green, 1, 0));
    CHECK(CUDA(cuMemPoolCreate)(&own_pool, &on_gpu) ?: CUDA(cuMemPoolSetAttribute)(own_pool, RELEASE_THRESHOLD, &keep_all));
    for (int at = 1, which, stream; at < count; at++) {
        char verb;
        if (sscanf(moves[at], "%c,%d,%d,%llu", &verb, &which, &stream, &mib) != 4) return 1;
        int code = move(verb, which, stream, mib * MIB);
        printf("%d %llu\n", code, really_held() / MIB);
    }
    end_capture();
    return 0;
}
