/* A stand-in for libnvidia-ml.so.1.
 *
 * Each nvmlInit reads "nvml.scenario" beside the library, so a test changes the host by replacing
 * that file. If "nvml.scenario.next" exists, it then becomes the scenario. A line is a key and its
 * value; "gpu" starts a card, and the lines after it describe that card. "fail CALL CODE" and
 * "delay CALL MILLISECONDS" apply to the card, or before the first card to the whole driver.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long u64;
enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, NOT_LOADED = 9, CRASH = -1 };
enum { MAX_GPUS = 64, MAX_PROCESSES = 2048, MAX_QUIRKS = 64, RECOVERY_FIELD = 230 };

struct gpu {
    char uuid[96], name[96];
    u64 minor, bus, total, reserved, used, utilization, mig, mode, persistent, recovery, island, bridge, cap_error;
    int attached;
};
struct quirk { struct gpu *gpu; char call[64]; int is_delay, value; };
struct process { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; };
struct memory { unsigned version; u64 total, reserved, free, used; };
struct pci { char legacy[16]; unsigned domain, bus, device, id, subsystem; char text[32]; };
struct field { unsigned id, scope; long long time, latency; unsigned type, result; u64 value; };
struct limits { const char *cgroup; u64 soft, hard, used; };

static struct gpu gpus[MAX_GPUS];
static struct quirk quirks[MAX_QUIRKS];
static struct { struct gpu *gpu; unsigned pid; u64 used; } processes[MAX_PROCESSES];
static unsigned gpu_count, quirk_count, process_count;
static char driver[80], folder[PATH_MAX];
static int call_log = -1;

static const char *beside(char *path, const char *name) {
    return strcat(strcpy(path, folder), name);
}

static void read_line(char *key, char *value) {
    struct gpu *gpu = gpu_count ? &gpus[gpu_count - 1] : NULL;
    char path[PATH_MAX];
    if (!strcmp(key, "gpu") && gpu_count < MAX_GPUS) {
        gpus[gpu_count++] = (struct gpu){0};
    } else if (!strcmp(key, "driver")) {
        snprintf(driver, sizeof driver, "%s", value);
    } else if (!strcmp(key, "log")) {
        call_log = open(beside(path, "nvml.calls"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    } else if ((!strcmp(key, "fail") || !strcmp(key, "delay")) && quirk_count < MAX_QUIRKS) {
        struct quirk *quirk = &quirks[quirk_count++];
        *quirk = (struct quirk){.gpu = gpu, .is_delay = key[0] == 'd'};
        sscanf(value, "%63s %d", quirk->call, &quirk->value);
    } else if (gpu && !strcmp(key, "process") && process_count < MAX_PROCESSES) {
        processes[process_count].gpu = gpu;
        processes[process_count].pid = strtoul(value, &value, 10);
        processes[process_count++].used = strtoull(value, NULL, 10);
    } else if (gpu) {
#define TEXT(field) if (!strcmp(key, #field)) snprintf(gpu->field, sizeof gpu->field, "%s", value)
#define NUMBER(field) if (!strcmp(key, #field)) gpu->field = strtoull(value, NULL, 10)
        TEXT(uuid); TEXT(name); NUMBER(minor); NUMBER(bus); NUMBER(total); NUMBER(reserved); NUMBER(used);
        NUMBER(utilization); NUMBER(mig); NUMBER(mode); NUMBER(persistent); NUMBER(recovery);
        NUMBER(island); NUMBER(bridge); NUMBER(cap_error);
    }
}

/* Logs a call, and applies the scenario's delay or failure to it. */
static int enter(const char *call, struct gpu *gpu) {
    if (call_log >= 0) dprintf(call_log, "%s %d\n", call, gpu ? (int)(gpu - gpus) : -1);
    for (struct quirk *quirk = quirks; quirk < quirks + quirk_count; quirk++) {
        if ((quirk->gpu && quirk->gpu != gpu) || !strstr(call, quirk->call)) continue;
        if (!quirk->is_delay && quirk->value == CRASH) abort();
        if (!quirk->is_delay) return quirk->value;
        /* A card is attached once, by the first fetch of its handle. */
        if (!(gpu && gpu->attached && strstr(call, "Handle"))) usleep(quirk->value * 1000u);
    }
    return OK;
}
#define ENTER(gpu) do { int code = enter(__func__, gpu); if (code) return code; } while (0)

int nvmlInit_v2(void) {
    Dl_info self;
    char path[PATH_MAX], next[PATH_MAX], line[256];
    dladdr(gpus, &self);
    strrchr(strcpy(folder, self.dli_fname), '/')[1] = 0;
    FILE *scenario = fopen(beside(path, "nvml.scenario"), "re");
    if (!scenario) return NOT_LOADED;
    gpu_count = quirk_count = process_count = 0;
    while (fgets(line, sizeof line, scenario)) {
        line[strcspn(line, "\n")] = 0;
        char *value = strchrnul(line, ' ');
        if (*value) *value++ = 0;
        read_line(line, value);
    }
    fclose(scenario);
    rename(beside(next, "nvml.scenario.next"), path);
    return enter(__func__, NULL);
}

int nvmlShutdown(void) { return enter(__func__, NULL); }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { ENTER(NULL); snprintf(out, size, "%s", driver); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { ENTER(NULL); *out = gpu_count; return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct gpu **out) {
    if (index >= gpu_count) return INVALID;
    ENTER(&gpus[index]);
    (*out = &gpus[index])->attached = 1;
    return OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct gpu **out) {
    for (unsigned index = 0; index < gpu_count; index++)
        if (!strcmp(gpus[index].uuid, uuid)) return nvmlDeviceGetHandleByIndex_v2(index, out);
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(struct gpu *gpu, char *out, unsigned size) { ENTER(gpu); snprintf(out, size, "%s", gpu->uuid); return OK; }
int nvmlDeviceGetName(struct gpu *gpu, char *out, unsigned size) { ENTER(gpu); snprintf(out, size, "%s", gpu->name); return OK; }
int nvmlDeviceGetMinorNumber(struct gpu *gpu, unsigned *out) { ENTER(gpu); *out = gpu->minor; return OK; }
int nvmlDeviceGetComputeMode(struct gpu *gpu, unsigned *out) { ENTER(gpu); *out = gpu->mode; return OK; }
int nvmlDeviceGetPersistenceMode(struct gpu *gpu, unsigned *out) { ENTER(gpu); *out = gpu->persistent; return OK; }
int nvmlDeviceGetMigMode(struct gpu *gpu, unsigned *now, unsigned *next) { ENTER(gpu); *now = *next = gpu->mig; return OK; }
int nvmlDeviceGetUtilizationRates(struct gpu *gpu, unsigned out[2]) { ENTER(gpu); out[0] = out[1] = gpu->utilization; return OK; }

int nvmlDeviceGetMemoryInfo_v2(struct gpu *gpu, struct memory *out) {
    ENTER(gpu);
    if (out->version != (sizeof *out | 2 << 24)) return INVALID;
    *out = (struct memory){out->version, gpu->total, gpu->reserved, gpu->total - gpu->reserved - gpu->used, gpu->used};
    return OK;
}

int nvmlDeviceGetPciInfo_v3(struct gpu *gpu, struct pci *out) {
    ENTER(gpu);
    *out = (struct pci){.bus = gpu->bus};
    snprintf(out->text, sizeof out->text, "00000000:%02X:00.0", out->bus);
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(struct gpu *gpu, unsigned *count, struct process *out) {
    ENTER(gpu);
    unsigned room = *count;
    *count = 0;
    for (unsigned at = 0; at < process_count; at++)
        if (processes[at].gpu == gpu && (*count)++ < room)
            *out++ = (struct process){processes[at].pid, processes[at].used, UINT_MAX, UINT_MAX};
    return *count > room ? TOO_SMALL : OK;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(struct gpu *gpu, unsigned *count) { ENTER(gpu); *count = 0; return OK; }

int nvmlDeviceGetFieldValues(struct gpu *gpu, int count, struct field *fields) {
    ENTER(gpu);
    for (struct field *field = fields; field < fields + count; field++)
        *field = (struct field){field->id, .type = 1, .result = field->id == RECOVERY_FIELD ? OK : UNSUPPORTED, .value = gpu->recovery};
    return OK;
}

/* Cards of one island above 0 are NVLink peers. */
int nvmlDeviceGetP2PStatus(struct gpu *a, struct gpu *b, unsigned capability, unsigned *out) {
    ENTER(a);
    *out = capability == 2 && a->island && a->island == b->island ? 0 : 5;
    return OK;
}

/* Cards with one bridge above 0 share a PCIe switch. */
int nvmlDeviceGetTopologyCommonAncestor(struct gpu *a, struct gpu *b, unsigned *out) {
    ENTER(a);
    *out = a->bridge && a->bridge == b->bridge ? 10 : 50;
    return OK;
}

/* Caps outlive the process, as the driver's do: each is a line in "nvml.caps". */
int nvmlDeviceSetMemoryLimits_v1(struct gpu *gpu, struct limits *limits) {
    ENTER(gpu);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/cgroup.controllers", limits->cgroup);
    if (access(path, F_OK)) return INVALID;
    FILE *caps = fopen(beside(path, "nvml.caps"), "ae");
    if (!caps) return INVALID;
    fprintf(caps, "%s %s %llu %llu\n", gpu->uuid, limits->cgroup, limits->soft, limits->hard + gpu->cap_error);
    fclose(caps);
    return OK;
}

int nvmlDeviceGetMemoryLimits_v1(struct gpu *gpu, struct limits *limits) {
    ENTER(gpu);
    char path[PATH_MAX], uuid[96], cgroup[1024];
    u64 soft, hard;
    *limits = (struct limits){limits->cgroup, 0, ULLONG_MAX, 0};
    FILE *caps = fopen(beside(path, "nvml.caps"), "re");
    while (caps && fscanf(caps, "%95s %1023s %llu %llu", uuid, cgroup, &soft, &hard) == 4)
        if (!strcmp(uuid, gpu->uuid) && !strcmp(cgroup, limits->cgroup)) *limits = (struct limits){limits->cgroup, soft, hard, 0};
    if (caps) fclose(caps);
    return OK;
}
