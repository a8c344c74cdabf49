/* For real hardware: allocates on each GPU that CUDA shows, and prints its UUID. */
#include <dlfcn.h>
#include <stdio.h>

#define FIRST(first, ...) first
#define CALL(name, ...) do { \
    int code = ((int (*)(__typeof__(FIRST(__VA_ARGS__, 0)), ...))dlsym(cuda, name))(__VA_ARGS__); \
    if (code) return fprintf(stderr, "%s: error %d\n", name, code), 1; \
} while (0)

int main(void) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context;
    if (!cuda) return fprintf(stderr, "%s\n", dlerror()), 1;
    int count, device;
    CALL("cuInit", 0);
    CALL("cuDeviceGetCount", &count);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        unsigned char uuid[16];
        unsigned long long memory;
        CALL("cuDeviceGet", &device, ordinal);
        CALL("cuDeviceGetUuid", &uuid[0], device);
        CALL("cuCtxCreate_v2", &context, 0, device);
        CALL("cuMemAlloc_v2", &memory, (size_t)1 << 20);
        printf("GPU");
        for (int at = 0; at < 16; at++) printf("%s%02x", at == 0 || (at >= 4 && at <= 10 && at % 2 == 0) ? "-" : "", uuid[at]);
        printf("\n");
    }
    return 0;
}
