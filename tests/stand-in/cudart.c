/* Stands in for libcudart, which accepts only a real driver. It has the calls that tfgpu selftest makes,
 * and uses only the driver's public API. Like the real one, it finds that through cuGetProcAddress.
 * RELEASE is the CUDA that it needs. With PRIVATE_TOTAL, it learns the GPU's size where no wrapper sees it. */
#include <dlfcn.h>
#include <stddef.h>

#ifndef RELEASE
#define RELEASE 12000
#endif

struct properties { char name[256], uuid[16], luid[8]; unsigned node_mask; size_t total; };

static int (*find(const char *name))() {
    int (*look_up)() = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2"), (*function)();
    look_up(name, &function, 12000, 0ull, NULL);
    return function;
}

static int start(void) {
    enum { INSUFFICIENT_DRIVER = 35 };
    int version;
    find("cuDriverGetVersion")(&version);
    return version < RELEASE ? INSUFFICIENT_DRIVER : find("cuInit")(0);
}

static int use_context(void) {
    static void *context;
    return context ? 0 : start() ?: find("cuDevicePrimaryCtxRetain")(&context, 0) ?: find("cuCtxSetCurrent")(context);
}

int cudaMalloc(void **address, size_t bytes) { return use_context() ?: find("cuMemAlloc")(address, bytes); }
int cudaMemGetInfo(size_t *free, size_t *total) { return use_context() ?: find("cuMemGetInfo")(free, total); }
int cudaGetDeviceCount(int *count) { return start() ?: find("cuDeviceGetCount")(count); }

int cudaGetDeviceProperties(struct properties *properties, int device) {
    int code = start() ?: find("cuDeviceTotalMem")(&properties->total, device);
#ifdef PRIVATE_TOTAL
    properties->total = 80ull << 30;
#endif
    return code;
}
