/* What the test programs share. They load libcuda by name, as the CUDA runtime does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef unsigned long long u64;
typedef int (*function)();
enum { MIB = 1 << 20, OUT_OF_MEMORY = 2 };

static inline function find(const char *library, const char *name) {
    void *loaded = dlopen(library, RTLD_NOW);
    function found = loaded ? dlsym(loaded, name) : NULL;
    if (!found) fprintf(stderr, "%s\n", dlerror()), exit(1);
    return found;
}

#define CUDA(name) find("libcuda.so.1", #name)
#define NVML(name) find("libnvidia-ml.so.1", #name)
#define CHECK(call) do { int code = call; if (code) fprintf(stderr, "%s gave %d\n", #call, code), exit(1); } while (0)

/* Returns CUDA's code for the context. */
static inline int use_device(int device) {
    void *context;
    CHECK(CUDA(cuInit)(0));
    return CUDA(cuDevicePrimaryCtxRetain)(&context, device) ?: CUDA(cuCtxSetCurrent)(context);
}
