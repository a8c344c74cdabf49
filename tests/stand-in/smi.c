/* Stands in for nvidia-smi, with "--format=csv,noheader,nounits". It answers SIZE_QUERY, and otherwise
 * prints what the self-test's inventory asks for. Like the real program, it loads NVML by name. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define SIZE_QUERY "--query-gpu=uuid,memory.total"
#define CALL(name, ...) ((int (*)())dlsym(nvml, #name))(__VA_ARGS__)

int main(int count, char **arguments) {
    struct { unsigned version; unsigned long long total, reserved, free, used; } memory = {.version = sizeof memory | 2 << 24};
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW), *device;
    char uuid[96], name[96], driver[80];
    if (!nvml || CALL(nvmlInit_v2)) return 9;
    for (unsigned index = 0; !CALL(nvmlDeviceGetHandleByIndex_v2, index, &device); index++) {
        if (CALL(nvmlDeviceGetUUID, device, uuid, sizeof uuid) || CALL(nvmlDeviceGetMemoryInfo_v2, device, &memory)) return 255;
        if (count > 1 && !strcmp(arguments[1], SIZE_QUERY)) {
            printf("%s, %llu\n", uuid, memory.total >> 20);
            continue;
        }
        if (CALL(nvmlDeviceGetName, device, name, sizeof name) || CALL(nvmlSystemGetDriverVersion, driver, sizeof driver)) return 255;
        printf("%u, %s, %s, %llu, %llu, %llu, %s\n", index, uuid, driver, memory.total >> 20, memory.reserved >> 20, memory.used >> 20, name);
    }
    return 0;
}
