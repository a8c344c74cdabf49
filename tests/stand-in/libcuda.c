/* A stand-in for libcuda.so.1, written from cuda.h. It runs no PTX: it does what the two kernels
 * that it knows would. It has only the public API, so NVIDIA's CUDA runtime does not run on it.
 */
#include "scenario.h"
#include "use.h"
#include "cuda/state.h"
#include "cuda/contexts.h"
#include "cuda/streams.h"
#include "cuda/pools.h"
#include "cuda/graphs.h"
#include "cuda/memory.h"
#include <sys/stat.h>
#include <sys/sysmacros.h>

enum { MAJOR = 120, MAX_THREADS = 1024, CUDA_VERSION = 13000 };

/* All that a kernel writes is kept here, whatever its address. */
static unsigned device_memory[MAX_THREADS];

/* As root, the real library makes the nodes that it misses. */
static void make_node(const char *name, unsigned major, unsigned minor) {
    char path[PATH_MAX];
    mknod(node_path(path, name), S_IFCHR | 0666, makedev(major, minor));
}

static char *variable_at_load;
__attribute__((constructor)) static void read_variable(void) { variable_at_load = getenv("CUDA_VISIBLE_DEVICES"); }

/* CUDA_VISIBLE_DEVICES picks among the GPUs that open, by ordinal or the start of a UUID, in its own order.
 * The list ends before its first invalid entry. */
static void pick_visible(struct gpu **opened, int count) {
    char *wanted = strcmp(defect, "reads_early") ? getenv("CUDA_VISIBLE_DEVICES") : variable_at_load, ordinal[16];
    for (int at = 0; !wanted && at < count; at++) visible[visible_count++] = opened[at];
    char *rest = wanted ? strdupa(wanted) : NULL;
    for (char *entry; (entry = strsep(&rest, ",")) && visible_count < count;) {
        int at = 0;
        for (; at < count; at++) {
            snprintf(ordinal, sizeof ordinal, "%d", strcmp(defect, "reverses") ? at : count - 1 - at);
            if (!strcmp(entry, ordinal) || (strlen(entry) > strlen("GPU-") && strstr(opened[at]->uuid, entry) == opened[at]->uuid)) break;
        }
        if (at == count) return;
        visible[visible_count++] = opened[at];
    }
}

static void start_injected_library(void) {
    void *library = getenv("CUDA_INJECTION64_PATH") ? dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW) : NULL;
    int (*start)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
    if (start) start();
}

static void after_fork(void) { own_row = NULL; }

int cuInit(unsigned flags) {
    struct gpu *opened[MAX_GPUS];
    int count = 0;
    if (visible_count) return own_row ? OK : NOT_INITIALIZED;
    read_own_scenario();
    start_injected_library();
    ENTER(NULL);
    make_node("nvidiactl", MAJOR, 255);
    make_node("nvidia-uvm", MAJOR + 1, 0);
    if (!is_gvisor) make_node("nvidia-uvm-tools", MAJOR + 1, 1);
    if (flags || !node_opens("nvidiactl") || !node_opens("nvidia-uvm")) return UNKNOWN;
    for (struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
        if (gpu_opens(gpu) || !strcmp(defect, "sees_all")) opened[count++] = gpu;
    /* This defect shows only without the variable. */
    if (!strcmp(defect, "sees_more") && !getenv("CUDA_VISIBLE_DEVICES")) opened[count++] = gpus;
    pick_visible(opened, count);
    if (!visible_count) return NO_DEVICE;
    open_use(O_CREAT);
    flock(use_file, LOCK_EX);
    own_row = take_row();
    flock(use_file, LOCK_UN);
    return pthread_atfork(NULL, NULL, after_fork);
}

/* A debugger finds this by name. */
int cudbgApiInit(void) { return OK; }

/* For tests: what this process really has on its first GPU. */
u64 standInHeld(void) { return own_row->bytes[visible[0] - gpus] + own_row->managed[visible[0] - gpus]; }

int cuDriverGetVersion(int *version) { *version = CUDA_VERSION; return OK; }
int cuDeviceGetCount(int *count) { STARTED; *count = visible_count; return OK; }
int cuDeviceGet(int *device, int ordinal) { ON_DEVICE(ordinal); *device = ordinal; return OK; }
int cuDeviceGetName(char *name, int size, int device) { ON_DEVICE(device); snprintf(name, size, "%s", visible[device]->name); return OK; }
int cuDeviceTotalMem_v2(u64 *bytes, int device) { ON_DEVICE(device); *bytes = total(visible[device]); return OK; }
int cuGetExportTable(void **table, void *id) { (void)id; *table = NULL; return NOT_SUPPORTED; }

int cuGetErrorName(int code, const char **name) {
    *name = code == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : code == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL;
    return *name ? OK : INVALID;
}

int cuGetErrorString(int code, const char **text) { return cuGetErrorName(code, text); }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { MULTIPROCESSOR_COUNT = 16, MAX_THREADS_PER_MULTIPROCESSOR = 39, COMPUTE_CAPABILITY_MAJOR = 75 };
    enum { MANAGED_MEMORY = 83, VIRTUAL_MEMORY = 102, MEMORY_POOLS = 115 };
    ON_DEVICE(device);
    switch (attribute) {
    case MULTIPROCESSOR_COUNT: *value = MULTIPROCESSORS; break;
    case MAX_THREADS_PER_MULTIPROCESSOR: *value = THREADS_PER_MULTIPROCESSOR; break;
    case COMPUTE_CAPABILITY_MAJOR: *value = 8; break;
    case MANAGED_MEMORY: case VIRTUAL_MEMORY: *value = 1; break;
    case MEMORY_POOLS: *value = !!strcmp(defect, "no_pools"); break;
    default: *value = 0;
    }
    return OK;
}

int cuDeviceGetUuid(unsigned char uuid[16], int device) {
    ON_DEVICE(device);
    const char *text = visible[device]->uuid + strlen("GPU-");
    for (int at = 0; at < 16; at++, text += 2) {
        if (*text == '-') text++;
        sscanf(text, "%2hhx", &uuid[at]);
    }
    return OK;
}

/* The real library loads its compiler only now. A module's variables take memory, and no call shows it. */
int cuModuleLoadData(const char **module, const char *ptx) {
    u64 bytes = 0;
    IN_CONTEXT;
    if (!dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW)) return NO_JIT_COMPILER;
    *module = strdup(ptx);
    sscanf(ptx, ".global .b8 table[%llu];", &bytes);
    return grow_context(CURRENT, CURRENT->bytes + bytes);
}

int cuModuleGetFunction(const char **function, const char *module, const char *name) {
    char entry[128];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    *function = strstr(module, entry);
    return *function && (!strcmp(name, "squares") || !strcmp(name, "spin")) ? OK : NOT_FOUND;
}

int cuLaunchKernel(const char *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared, void *stream, u64 **arguments, void **extra) {
    if (!function || grid_x * grid_y * grid_z * block_y * block_z != 1 || block_x > MAX_THREADS || shared || stream || extra) return INVALID;
    if (strstr(function, ".entry spin(") == function) {
        enum { KERNEL_TIME = 20000, LONGEST_PAUSE = 1000000 };
        u64 now = microseconds_since_boot(), at = CURRENT->gpu - gpus;
        if (now > own_row->worked_until[at] + LONGEST_PAUSE) own_row->worked_from[at] = now;
        own_row->worked_until[at] = now + KERNEL_TIME;
        return usleep(KERNEL_TIME);
    }
    if (!named(*arguments[0])) return INVALID;
    for (unsigned thread = 0; thread < block_x; thread++) device_memory[thread] = thread * thread;
    if (!strcmp(defect, "miscomputes")) device_memory[200] = 7;
    return OK;
}

int cuMemcpyDtoH_v2(void *host, u64 address, size_t bytes) {
    if (!named(address) || bytes > sizeof device_memory) return INVALID;
    memcpy(host, device_memory, bytes);
    return OK;
}

/* The release of CUDA from which a lookup gives this form of a function, as the real library answers. */
static int first_release_of(const char *form) {
    static const struct { const char *form; int release; } later[] = {
        {"cuCtxCreate_v4", 12050}, {"cuCtxDestroy_v2", 4000}, {"cuCtxGetDevice_v2", 13000}, {"cuCtxPopCurrent_v2", 4000},
        {"cuCtxPushCurrent_v2", 4000}, {"cuDevicePrimaryCtxRelease_v2", 11000}, {"cuDevicePrimaryCtxReset_v2", 11000},
        {"cuEventDestroy_v2", 4000}, {"cuGetProcAddress_v2", 12000}, {"cuGraphAddNode_v2", 12030}, {"cuStreamBeginCapture_v2", 10010},
    };
    for (size_t at = 0; at < sizeof later / sizeof *later; at++)
        if (!strcmp(form, later[at].form)) return later[at].release;
    return strstr(form, "_v2") ? 3020 : 0;
}

/* Some clients insist on finding every function, though they call few. */
static int unsupported(void) { return NOT_SUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **function, int release, u64 flags, int *status) {
    enum { PER_THREAD_STREAM = 2 };
    const char *suffixes[] = {flags == PER_THREAD_STREAM ? "_ptsz" : "_v4", "_v4", "_v2", ""};
    char form[256];
    Dl_info self;
    dladdr(gpus, &self);
    *function = NULL;
    for (int at = 0; at < 4 && !*function && !strchr(name, '_'); at++) {
        snprintf(form, sizeof form, "%s%s", name, suffixes[at]);
        if (release >= first_release_of(form)) *function = dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), form);
    }
    if (!*function && !strchr(name, '_')) *function = unsupported;
    if (status) *status = !*function;
    return OK;
}

int cuGetProcAddress(const char *name, void **function, int release, u64 flags) { return cuGetProcAddress_v2(name, function, release, flags, NULL); }
