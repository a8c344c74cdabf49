/* Stands in for "nvidia-smi --query-gpu=uuid,memory.total --format=csv,noheader,nounits". Like the real
 * program, it loads NVML by name. */
#include <dlfcn.h>
#include <stdio.h>

#define CALL(name, ...) ((int (*)())dlsym(nvml, #name))(__VA_ARGS__)

int main(void) {
    struct { unsigned version; unsigned long long total, reserved, free, used; } memory = {.version = sizeof memory | 2 << 24};
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW), *device;
    char uuid[96];
    if (!nvml || CALL(nvmlInit_v2)) return 9;
    for (unsigned index = 0; !CALL(nvmlDeviceGetHandleByIndex_v2, index, &device); index++) {
        if (CALL(nvmlDeviceGetUUID, device, uuid, sizeof uuid) || CALL(nvmlDeviceGetMemoryInfo_v2, device, &memory)) return 255;
        printf("%s, %llu\n", uuid, memory.total >> 20);
    }
    return 0;
}
