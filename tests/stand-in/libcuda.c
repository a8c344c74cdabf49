/* A stand-in for libcuda.so.1, with the calls that tfgpu selftest makes. It runs no PTX: it computes
 * what the one kernel that it knows would.
 *
 * A container gets the library's file and nothing beside it, so the scenario is the file's own last
 * bytes, after a NUL.
 */
#include "scenario.h"
#include <sys/stat.h>
#include <sys/sysmacros.h>

enum { INVALID = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NO_CONTEXT = 201, NO_JIT_COMPILER = 221, NOT_FOUND = 500, UNKNOWN = 999 };
enum { MAJOR = 120, CONTEXT_BYTES = 530 << 20, MAX_THREADS = 1024 };

static struct gpu *visible[MAX_GPUS], *current;
static int visible_count;
static u64 allocated;
/* Every allocation is given this address. */
static unsigned device_memory[MAX_THREADS];

static void read_own_scenario(void) {
    static char bytes[1 << 20];
    Dl_info self;
    dladdr(gpus, &self);
    FILE *file = fopen(self.dli_fname, "re");
    size_t length = fread(bytes, 1, sizeof bytes - 1, file);
    fclose(file);
    char *text = (char *)memrchr(bytes, 0, length) + 1;
    read_scenario(fmemopen(text, strlen(text), "r"));
}

/* As root, the real library makes the nodes that it misses. */
static void make_node(const char *name, unsigned major, unsigned minor) {
    char path[PATH_MAX];
    mknod(node_path(path, name), S_IFCHR | 0666, makedev(major, minor));
}

/* CUDA_VISIBLE_DEVICES picks among the GPUs that open, by ordinal or UUID. */
static void pick_visible(struct gpu **opened, int count) {
    char *wanted = getenv("CUDA_VISIBLE_DEVICES"), ordinal[16];
    for (int at = 0; at < count; at++) {
        snprintf(ordinal, sizeof ordinal, "%d", at);
        if (!wanted || !strcmp(wanted, ordinal) || strstr(wanted, opened[at]->uuid)) visible[visible_count++] = opened[at];
    }
}

int cuInit(unsigned flags) {
    struct gpu *opened[MAX_GPUS];
    int count = 0;
    read_own_scenario();
    ENTER(NULL);
    make_node("nvidiactl", MAJOR, 255);
    make_node("nvidia-uvm", MAJOR + 1, 0);
    if (flags || !node_opens("nvidiactl") || !node_opens("nvidia-uvm")) return UNKNOWN;
    for (struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
        if (gpu_opens(gpu) || !strcmp(defect, "sees_all")) opened[count++] = gpu;
    /* This defect shows only without the variable. */
    if (!strcmp(defect, "sees_more") && !getenv("CUDA_VISIBLE_DEVICES")) opened[count++] = gpus;
    pick_visible(opened, count);
    return visible_count ? OK : NO_DEVICE;
}

int cuGetErrorName(int code, const char **name) { *name = code == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : NULL; return *name ? OK : INVALID; }
int cuDeviceGetCount(int *count) { *count = visible_count; return OK; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return ordinal < visible_count ? OK : INVALID; }
int cuCtxSetCurrent(struct gpu *context) { current = context; return OK; }

int cuDeviceGetUuid(unsigned char uuid[16], int device) {
    const char *text = visible[device]->uuid + strlen("GPU-");
    for (int at = 0; at < 16; at++, text += 2) {
        if (*text == '-') text++;
        sscanf(text, "%2hhx", &uuid[at]);
    }
    return OK;
}

static u64 total(struct gpu *gpu) {
    u64 cap = own_cap(gpu), capacity = gpu->total - gpu->reserved;
    return cap < capacity ? cap : capacity;
}

/* Tells the stand-in NVML of it, where the host's folder can be reached. */
static int charge(struct gpu *gpu, u64 bytes) {
    char path[PATH_MAX];
    u64 limit = strcmp(defect, "ignores_cap") ? total(gpu) : gpu->total;
    if (allocated + bytes > limit || allocated + bytes > gpu->total - gpu->reserved - gpu->used) return OUT_OF_MEMORY;
    allocated += bytes;
    FILE *use = fopen(in_folder(path, "cuda.use"), "ae");
    if (!use) return OK;
    fprintf(use, "%d %d %llu\n", getpid(), (int)(gpu - gpus), bytes);
    fclose(use);
    return OK;
}

int cuDevicePrimaryCtxRetain(struct gpu **context, int device) {
    *context = visible[device];
    return charge(*context, CONTEXT_BYTES);
}

int cuMemAlloc_v2(u64 *address, size_t bytes) {
    if (!current) return NO_CONTEXT;
    ENTER(current);
    *address = (u64)device_memory;
    return charge(current, bytes);
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    if (!current) return NO_CONTEXT;
    *total_bytes = strcmp(defect, "whole_total") ? total(current) : current->total - current->reserved;
    *free_bytes = *total_bytes - allocated;
    return OK;
}

/* The real library loads its compiler only now. */
int cuModuleLoadData(const char **module, const char *ptx) {
    if (!current) return NO_CONTEXT;
    *module = strdup(ptx);
    return dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW) ? OK : NO_JIT_COMPILER;
}

int cuModuleGetFunction(const char **function, const char *module, const char *name) {
    char entry[128];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    *function = strstr(module, entry);
    return *function && !strcmp(name, "squares") ? OK : NOT_FOUND;
}

int cuLaunchKernel(const char *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared, void *stream, u64 **arguments, void **extra) {
    if (!function || grid_x * grid_y * grid_z * block_y * block_z != 1 || block_x > MAX_THREADS || shared || stream || extra) return INVALID;
    unsigned *results = (unsigned *)*arguments[0];
    for (unsigned thread = 0; thread < block_x; thread++) results[thread] = thread * thread;
    if (!strcmp(defect, "miscomputes")) results[200] = 7;
    return OK;
}

int cuMemcpyDtoH_v2(void *host, u64 address, size_t bytes) {
    memcpy(host, (void *)address, bytes);
    return OK;
}
