/* Stands in for libcudart, which accepts only a real driver. It has the calls that tfgpu selftest makes,
 * and uses only the driver's public API. Like the real one, it finds that through cuGetProcAddress. */
#include <dlfcn.h>
#include <stddef.h>

static int (*find(const char *name))() {
    int (*look_up)() = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2"), (*function)();
    look_up(name, &function, 12000, 0ull, NULL);
    return function;
}

int cudaMalloc(void **address, size_t bytes) {
    static void *context;
    int code = 0;
    if (!context) code = find("cuInit")(0) ?: find("cuDevicePrimaryCtxRetain")(&context, 0) ?: find("cuCtxSetCurrent")(context);
    return code ?: find("cuMemAlloc")(address, bytes);
}

int cudaGetDeviceCount(int *count) { return find("cuInit")(0) ?: find("cuDeviceGetCount")(count); }
