/* A stand-in for libnvidia-ml.so.1.
 *
 * Each nvmlInit reads "nvml.scenario" beside the library, so a test changes the host by replacing
 * that file. If "nvml.scenario.next" exists, it then becomes the scenario.
 */
#include "scenario.h"
#include "use.h"

enum { INVALID = 2, UNSUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, TOO_SMALL = 7, NOT_LOADED = 9, NO_CGROUP = 17 };
enum { RECOVERY_FIELD = 230, UNCORRECTED = 1, VOLATILE = 0 };

struct process { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; };
struct process_v1 { unsigned pid; u64 used; };
struct sample { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; };
struct memory { unsigned version; u64 total, reserved, free, used; };
struct pci { char legacy[16]; unsigned domain, bus, device, id, subsystem; char text[32]; };
struct field { unsigned id, scope; long long time, latency; unsigned type, result; u64 value; };
struct fabric { unsigned char cluster[16]; unsigned status, clique; unsigned char state; };
struct fabric_v2 { unsigned version; unsigned char cluster[16]; unsigned status, clique; unsigned char state; unsigned health; };
struct limits { const char *cgroup; u64 soft, hard, used; };

/* The GPUs that opened, numbered from 0. */
static struct gpu *opened[MAX_GPUS];
static unsigned opened_count;
static u64 opened_at;

/* The cluster's agent sees the whole simulated host under a prefix, this library included. */
static void find_host_under(const char *library) {
    const char *unprefixed = strstr(library, folder);
    char nodes[sizeof dev];
    if (!unprefixed) return;
    strcpy(nodes, dev);
    strcpy(dev, library);
    strcpy(dev + (unprefixed - library), nodes);
    *strrchr(strcpy(folder, library), '/') = 0;
}

int nvmlInit_v2(void) {
    Dl_info self;
    char path[PATH_MAX], next[PATH_MAX];
    dladdr(gpus, &self);
    *strrchr(strcpy(folder, self.dli_fname), '/') = 0;
    FILE *scenario = fopen(in_folder(path, "nvml.scenario"), "re");
    if (scenario) read_scenario(scenario);
    else if (!read_own_scenario()) return NOT_LOADED;
    find_host_under(self.dli_fname);
    rename(in_folder(next, "nvml.scenario.next"), path);
    if (strcmp(defect, "uncounted")) open_use(0);
    ENTER(NULL);
    opened_count = 0;
    for (struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
        if (gpu_opens(gpu)) opened[opened_count++] = gpu;
    opened_at = microseconds_now();
    return OK;
}

int nvmlInitWithFlags(unsigned flags) {
    enum { NO_ATTACH = 2 };
    int code = nvmlInit_v2();
    if (flags & NO_ATTACH) opened_count = 0;
    return code;
}

int nvmlInit(void) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return enter(__func__, NULL); }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { ENTER(NULL); snprintf(out, size, "%s", driver); return OK; }
int nvmlSystemGetCudaDriverVersion(int *out) { ENTER(NULL); *out = atoi(cuda); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { ENTER(NULL); *out = opened_count; return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct gpu **out) {
    if (index >= opened_count) return INVALID;
    ENTER(opened[index]);
    (*out = opened[index])->attached = 1;
    return OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct gpu **out) {
    for (unsigned index = 0; index < opened_count; index++)
        if (!strcmp(opened[index]->uuid, uuid)) return nvmlDeviceGetHandleByIndex_v2(index, out);
    return NOT_FOUND;
}

int nvmlDeviceGetIndex(struct gpu *gpu, unsigned *out) {
    ENTER(gpu);
    for (*out = 0; *out < opened_count; ++*out)
        if (opened[*out] == gpu) return OK;
    return INVALID;
}

int nvmlDeviceGetUUID(struct gpu *gpu, char *out, unsigned size) { ENTER(gpu); snprintf(out, size, "%s", gpu->uuid); return OK; }
int nvmlDeviceGetName(struct gpu *gpu, char *out, unsigned size) { ENTER(gpu); snprintf(out, size, "%s", gpu->name); return OK; }
int nvmlDeviceGetMinorNumber(struct gpu *gpu, unsigned *out) { ENTER(gpu); *out = gpu->minor; return OK; }
int nvmlDeviceGetComputeMode(struct gpu *gpu, unsigned *out) { ENTER(gpu); *out = gpu->mode; return OK; }
int nvmlDeviceGetPersistenceMode(struct gpu *gpu, unsigned *out) { ENTER(gpu); *out = gpu->persistent; return OK; }
int nvmlDeviceGetMigMode(struct gpu *gpu, unsigned *now, unsigned *next) { ENTER(gpu); *now = *next = gpu->mig; return OK; }
int nvmlDeviceGetRetiredPagesPendingStatus(struct gpu *gpu, unsigned *out) { ENTER(gpu); *out = gpu->retire_pending; return OK; }

int nvmlDeviceGetMaxMigDeviceCount(struct gpu *gpu, unsigned *out) { ENTER(gpu); *out = 7; return OK; }
int nvmlDeviceGetGpuInstanceId(struct gpu *gpu, unsigned *out) { ENTER(gpu); *out = gpu->gpu_instance; return gpu->parent ? OK : INVALID; }
int nvmlDeviceGetComputeInstanceId(struct gpu *gpu, unsigned *out) { ENTER(gpu); *out = gpu->compute_instance; return gpu->parent ? OK : INVALID; }

int nvmlDeviceGetMigDeviceHandleByIndex(struct gpu *gpu, unsigned index, struct gpu **out) {
    ENTER(gpu);
    for (*out = gpus; *out < gpus + gpu_count; ++*out)
        if ((*out)->parent == gpu && (*out)->slot == index) return OK;
    return NOT_FOUND;
}

int nvmlDeviceGetUtilizationRates(struct gpu *gpu, unsigned out[2]) {
    ENTER(gpu);
    out[0] = out[1] = gpu->utilization;
    return gpu->mig || gpu->parent ? UNSUPPORTED : OK;
}

/* A GPU has one sensor, numbered 0. Power is in milliwatts. */
int nvmlDeviceGetTemperature(struct gpu *gpu, unsigned sensor, unsigned *out) { ENTER(gpu); *out = 31 + gpu->utilization * 2 / 5; return sensor ? INVALID : OK; }
int nvmlDeviceGetPowerUsage(struct gpu *gpu, unsigned *out) { ENTER(gpu); *out = 61500 + gpu->utilization * 3200; return OK; }

/* The answer depends on the caller's cgroup. That of a GPU in MIG mode takes a capability that tfgpu must not need. */
int nvmlDeviceGetMemoryInfo_v2(struct gpu *gpu, struct memory *out) {
    ENTER(gpu);
    if (gpu->mig) return NO_PERMISSION;
    if (out->version != (sizeof *out | 2 << 24)) return INVALID;
    u64 cap = strcmp(defect, "cap_unreported") ? own_cap(gpu) : ULLONG_MAX;
    u64 used = gpu->used + (use_file < 0 ? 0 : used_by_cuda(gpu));
    *out = (struct memory){out->version, gpu->total, gpu->reserved, gpu->total - gpu->reserved - used, used};
    if (cap != ULLONG_MAX) *out = (struct memory){out->version, cap, 0, cap, 0};
    return OK;
}

/* The first version counts what the driver reserves as used. */
int nvmlDeviceGetMemoryInfo(struct gpu *gpu, u64 out[3]) {
    struct memory memory = {.version = sizeof memory | 2 << 24};
    int code = nvmlDeviceGetMemoryInfo_v2(gpu, &memory);
    out[0] = memory.total, out[1] = memory.free, out[2] = memory.total - memory.free;
    return code;
}

int nvmlDeviceGetPciInfo_v3(struct gpu *gpu, struct pci *out) {
    ENTER(gpu);
    *out = (struct pci){.bus = gpu->bus};
    snprintf(out->text, sizeof out->text, "00000000:%02X:00.0", out->bus);
    return OK;
}

static int list_processes(struct gpu *gpu, int draws, unsigned *count, struct process *out) {
    unsigned room = *count;
    if (gpu->mig) return NO_PERMISSION;
    *count = 0;
    if (is_gvisor && !draws) {
        u64 used = gpu->used + (use_file < 0 ? 0 : used_by_cuda(gpu));
        if (used && (*count)++ < room) *out = (struct process){1, used, UINT_MAX, UINT_MAX};
        return *count > room ? TOO_SMALL : OK;
    }
    /* The first process of a PID namespace is not shown the scenario's processes, which are outside it. */
    for (struct user *user = users; user < users + user_count && getpid() != 1; user++)
        if (user->gpu == gpu && user->draws == draws && (*count)++ < room)
            *out++ = (struct process){user->pid, user->used, UINT_MAX, UINT_MAX};
    if (draws || use_file < 0 || !strcmp(defect, "unlisted")) return *count > room ? TOO_SMALL : OK;
    for (struct row *row = use->rows; row < use->rows + MAX_ROWS; row++) {
        int pid = row->bytes[gpu - gpus] ? owner_of(row) : -1;
        /* Releases 535.113 to 560 give 0 for a process in a PID namespace, of which the first has PID 1. */
        u64 used = getpid() == 1 && !strcmp(defect, "zero_in_namespace") ? 0 : row->bytes[gpu - gpus];
        if (pid > 0 && (*count)++ < room) *out++ = (struct process){pid, used, UINT_MAX, UINT_MAX};
    }
    return *count > room ? TOO_SMALL : OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(struct gpu *gpu, unsigned *count, struct process *out) {
    ENTER(gpu);
    return list_processes(gpu, 0, count, out);
}

int nvmlDeviceGetComputeRunningProcesses(struct gpu *gpu, unsigned *count, struct process_v1 *out) {
    unsigned room = *count;
    struct process *list = calloc(room, sizeof *list);
    int code = nvmlDeviceGetComputeRunningProcesses_v3(gpu, count, list);
    for (unsigned at = 0; code == OK && at < *count; at++) out[at] = (struct process_v1){list[at].pid, list[at].used};
    free(list);
    return code;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(struct gpu *gpu, unsigned *count, struct process *out) {
    ENTER(gpu);
    return list_processes(gpu, 1, count, out);
}

/* The driver looks at who computes six times a second, and remembers ten seconds. */
enum { SAMPLE_PERIOD = 166667, SAMPLES_KEPT = 60 };

/* A sample names one process, so those that compute at its time take turns. The PID is 0 if none does. */
static struct worker worker_in_sample(struct gpu *gpu, u64 number) {
    struct worker found[MAX_PROCESSES + MAX_ROWS];
    u64 time = number * SAMPLE_PERIOD, count = 0, at = gpu - gpus;
    for (struct worker *worker = workers; worker < workers + worker_count; worker++)
        if (worker->gpu == gpu && worker->from <= time && time < worker->until) found[count++] = *worker;
    for (int row = 0; use_file >= 0 && row < MAX_ROWS && strcmp(defect, "hides_work"); row++) {
        if (time < use->rows[row].worked_from[at] || time >= use->rows[row].worked_until[at]) continue;
        int pid = owner_of(&use->rows[row]);
        if (pid > 0) found[count++] = (struct worker){.pid = is_gvisor ? 1 : pid, .percent = 100};
    }
    return count ? found[number % count] : (struct worker){0};
}

/* Each process that a sample after "last_seen" names is listed once, and with none the answer is "not found". A
 * call with no buffer gives the size of the driver's own, however many there are. Times are in Unix microseconds. */
int nvmlDeviceGetProcessUtilization(struct gpu *gpu, struct sample *out, unsigned *count, u64 last_seen) {
    enum { BUFFER_SIZE = 100 };
    ENTER(gpu);
    if (gpu->mig || gpu->parent) return UNSUPPORTED;
    unsigned room = *count;
    *count = BUFFER_SIZE;
    if (!out || room < BUFFER_SIZE) return TOO_SMALL;
    *count = 0;
    u64 uptime = microseconds_since_boot(), latest = uptime / SAMPLE_PERIOD;
    u64 booted = microseconds_now() - uptime + gpu->stamp_error * 1000000;
    for (u64 number = latest; number && number + SAMPLES_KEPT > latest; number--) {
        /* Rounding keeps a sample's stamp the same, although the two clocks are read one after the other. */
        u64 stamp = (booted + number * SAMPLE_PERIOD) / 10000 * 10000;
        if (stamp <= last_seen) break;
        struct worker worker = worker_in_sample(gpu, number);
        unsigned at = 0;
        while (at < *count && out[at].pid != worker.pid) at++;
        if (worker.pid && at == *count) out[(*count)++] = (struct sample){worker.pid, stamp, .sm = worker.percent};
    }
    return *count ? OK : NOT_FOUND;
}

/* The recovery action says nothing of remapped rows, ECC errors or the fabric. */
int nvmlDeviceGetFieldValues(struct gpu *gpu, int count, struct field *fields) {
    ENTER(gpu);
    for (struct field *field = fields; field < fields + count; field++)
        *field = (struct field){field->id, .type = 1, .result = field->id == RECOVERY_FIELD ? OK : UNSUPPORTED, .value = gpu->recovery};
    return OK;
}

/* Every GPU has some rows that were remapped long ago. */
int nvmlDeviceGetRemappedRows(struct gpu *gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    ENTER(gpu);
    *corrected = *uncorrected = 2, *pending = gpu->remap_pending, *failed = gpu->remap_failed;
    return OK;
}

/* Every GPU has some errors that were corrected, or that came before its last reset. */
int nvmlDeviceGetTotalEccErrors(struct gpu *gpu, unsigned kind, unsigned counter, u64 *out) {
    ENTER(gpu);
    *out = kind == UNCORRECTED && counter == VOLATILE ? gpu->ecc_errors : 5;
    return OK;
}

/* The probe begins again whenever the GPU starts, and MIG mode suspends it. */
static unsigned char fabric_state(struct gpu *gpu) {
    enum { IN_PROGRESS = 2 };
    int is_probing = gpu->mig || (!gpu->persistent && microseconds_now() < opened_at + gpu->probe_time * 1000);
    return gpu->fabric_state && is_probing ? IN_PROGRESS : gpu->fabric_state;
}

int nvmlDeviceGetGpuFabricInfoV(struct gpu *gpu, struct fabric_v2 *out) {
    ENTER(gpu);
    if (out->version != (sizeof *out | 2 << 24)) return INVALID;
    *out = (struct fabric_v2){out->version, .status = gpu->fabric_status, .state = fabric_state(gpu)};
    return OK;
}

int nvmlDeviceGetGpuFabricInfo(struct gpu *gpu, struct fabric *out) {
    ENTER(gpu);
    *out = (struct fabric){.status = gpu->fabric_status, .state = fabric_state(gpu)};
    return OK;
}

/* GPUs of one island above 0 are NVLink peers. */
int nvmlDeviceGetP2PStatus(struct gpu *a, struct gpu *b, unsigned capability, unsigned *out) {
    ENTER(a);
    *out = capability == 2 && a->island && a->island == b->island ? 0 : 5;
    return OK;
}

/* GPUs with one bridge above 0 share a PCIe switch. */
int nvmlDeviceGetTopologyCommonAncestor(struct gpu *a, struct gpu *b, unsigned *out) {
    ENTER(a);
    *out = a->bridge && a->bridge == b->bridge ? 10 : 50;
    return OK;
}

/* Setting a cap and reading it back succeed even where it will bind nothing: see own_cap. */
int nvmlDeviceSetMemoryLimits_v1(struct gpu *gpu, struct limits *limits) {
    ENTER(gpu);
    char path[PATH_MAX], parent[1024];
    snprintf(parent, sizeof parent, "%s", limits->cgroup);
    if (geteuid()) return NO_PERMISSION;
    if (access(limits->cgroup, F_OK)) return NO_CGROUP;
    if (limits->soft > limits->hard || (limits->hard > gpu->total && limits->hard != ULLONG_MAX)) return INVALID;
    if (!strcmp(memacct, "off") || !to_parent(parent)) return UNSUPPORTED;
    if (!strcmp(memacct, "dmem") && !has_controller(limits->cgroup)) return NOT_FOUND;
    FILE *caps = fopen(in_folder(path, "nvml.caps"), "ae");
    if (!caps) return INVALID;
    fprintf(caps, "%s %s %llu %llu\n", gpu->uuid, limits->cgroup, limits->soft, limits->hard + gpu->cap_error);
    fclose(caps);
    return OK;
}

/* Gives the limit of the nearest cgroup that has one, and "not supported" if none has. */
int nvmlDeviceGetMemoryLimits_v1(struct gpu *gpu, struct limits *limits) {
    ENTER(gpu);
    char path[PATH_MAX], uuid[96], cgroup[1024], wanted[1024];
    u64 soft, hard;
    int result = UNSUPPORTED;
    if (access(limits->cgroup, F_OK)) return NO_CGROUP;
    snprintf(wanted, sizeof wanted, "%s", limits->cgroup);
    do {
        FILE *caps = fopen(in_folder(path, "nvml.caps"), "re");
        while (caps && fscanf(caps, "%95s %1023s %llu %llu", uuid, cgroup, &soft, &hard) == 4) {
            if (strcmp(uuid, gpu->uuid) || strcmp(cgroup, wanted)) continue;
            *limits = (struct limits){limits->cgroup, soft, hard, 0};
            result = OK;
        }
        if (caps) fclose(caps);
    } while (result != OK && to_parent(wanted));
    return result;
}
