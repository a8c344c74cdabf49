/* A CUDA program that takes the steps that its arguments name, and prints what it finds. Sizes are in
 * MiB. Any other argument is a shell command, which runs while the program holds its memory. */
#include "driver.h"

static u64 last_address;

static const char *verdict(int code) { return code == 0 ? "granted" : code == OUT_OF_MEMORY ? "refused" : "failed"; }

static void ask_nvml(void) {
    struct { unsigned version; u64 total, reserved, free, used; } second = {.version = sizeof second | 2 << 24};
    u64 first[3];
    void *device;
    CHECK(NVML(nvmlInit_v2)());
    for (unsigned index = 0; !NVML(nvmlDeviceGetHandleByIndex_v2)(index, &device); index++) {
        CHECK(NVML(nvmlDeviceGetMemoryInfo)(device, first));
        CHECK(NVML(nvmlDeviceGetMemoryInfo_v2)(device, &second));
        if (first[0] != second.total || first[1] != second.free) puts("nvml's two calls disagree");
        printf("nvml: %llu free and %llu used of %llu\n", second.free / MIB, second.used / MIB, second.total / MIB);
    }
}

/* Prints the start of each UUID, which is enough to tell the simulated GPUs apart. */
static void list_gpus(void) {
    unsigned char uuid[16];
    int count;
    CHECK(CUDA(cuInit)(0));
    CHECK(CUDA(cuDeviceGetCount)(&count));
    for (int device = 0; device < count; device++) {
        CHECK(CUDA(cuDeviceGetUuid)(uuid, device));
        printf("GPU-%02x%02x\n", uuid[0], uuid[1]);
    }
}

static void list_in_nvml(void) {
    char uuid[96];
    void *device;
    CHECK(NVML(nvmlInit_v2)());
    for (unsigned index = 0, own_index; !NVML(nvmlDeviceGetHandleByIndex_v2)(index, &device); index++) {
        CHECK(NVML(nvmlDeviceGetUUID)(device, uuid, sizeof uuid));
        CHECK(NVML(nvmlDeviceGetIndex)(device, &own_index));
        printf("%.8s is %u\n", uuid, own_index);
    }
}

static void load_module(u64 mib) {
    char ptx[64];
    void *module;
    snprintf(ptx, sizeof ptx, ".global .b8 table[%llu];", mib * MIB);
    CHECK(CUDA(cuModuleLoadData)(&module, ptx));
}

/* The child can use nothing of its parent's, but it tries to. */
static void fork_and_free(void) {
    if (!fork()) CUDA(cuMemFree_v2)(last_address), CUDA(cuDevicePrimaryCtxReset_v2)(0), _exit(0);
    wait(NULL);
}

static void take_step(const char *step);

/* Takes each line of standard input as a step, and says when it is done. */
static void take_typed_steps(void) {
    for (char line[256]; fgets(line, sizeof line, stdin); puts("done")) take_step(strtok(line, "\n"));
}

static void take_step(const char *step) {
    u64 number, free_bytes, total;
    if (sscanf(step, "gpu=%llu", &number)) {
        printf("context: %s\n", verdict(use_device(number)));
    } else if (sscanf(step, "take=%llu", &number)) {
        printf("%llu: %s\n", number, verdict(CUDA(cuMemAlloc_v2)(&last_address, number * MIB)));
    } else if (sscanf(step, "module=%llu", &number)) {
        load_module(number);
    } else if (!strcmp(step, "free")) {
        CHECK(CUDA(cuMemFree_v2)(last_address));
    } else if (!strcmp(step, "size")) {
        CHECK(CUDA(cuMemGetInfo_v2)(&free_bytes, &total));
        printf("cuda: %llu free of %llu\n", free_bytes / MIB, total / MIB);
    } else if (!strcmp(step, "nvml")) {
        ask_nvml();
    } else if (!strcmp(step, "list")) {
        list_gpus();
    } else if (!strcmp(step, "nvml-list")) {
        list_in_nvml();
    } else if (!strcmp(step, "fork")) {
        fork_and_free();
    } else if (!strcmp(step, "close-all")) {
        closefrom(3);
    } else if (sscanf(step, "pool=%llu", &number)) {
        printf("%llu: %s\n", number, verdict(CUDA(cuMemAllocAsync)(&last_address, number * MIB, NULL)));
    } else if (!strcmp(step, "typed")) {
        take_typed_steps();
    } else if (!strcmp(step, "hold")) {
        puts("holding"), fflush(stdout), pause();
    } else if (system(step)) {
        exit(1);
    }
}

int main(int count, char **steps) {
    setlinebuf(stdout);
    for (int at = 1; at < count; at++) take_step(steps[at]);
    return 0;
}
