/* The simulated host that the stand-in NVML and CUDA libraries share.
 *
 * A line of a scenario is a key and its value. "gpu" starts a GPU, and the lines after it describe
 * that GPU. "instance" likewise starts a MIG device of the last GPU.
 * "fail CALL CODE" and "delay CALL MILLISECONDS" apply to the GPU, or before the first GPU
 * to the whole driver. The code -1 is a crash. The call "open" is the opening of a GPU's node.
 *
 * What the kernel module keeps between processes is kept in files in the scenario's "folder".
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

typedef unsigned long long u64;
enum { OK = 0, CRASH = -1, MAX_GPUS = 64, MAX_PROCESSES = 2048, MAX_QUIRKS = 64 };

struct gpu {
    char uuid[96], name[96];
    u64 minor, bus, total, reserved, used, utilization, mig, mode, persistent, island, bridge;
    u64 recovery, remap_pending, remap_failed, retire_pending, ecc_errors, fabric_state, fabric_status;
    /* In milliseconds: how long it takes to start when nobody has it open, and then to join the fabric. */
    u64 boot_time, probe_time;
    /* How far the cap that is read back is from the one that was set. */
    u64 cap_error;
    /* How many seconds the stamps of its samples are ahead of the clock. */
    u64 stamp_error;
    /* A MIG device has a parent, a place in that one's list, and the IDs of its two instances. */
    struct gpu *parent;
    u64 slot, gpu_instance, compute_instance;
    int attached;
};
struct quirk { struct gpu *gpu; char call[64]; int is_delay, value; };
struct user { struct gpu *gpu; unsigned pid; u64 used; int draws; };
/* A process computes between two times, in microseconds after boot. */
struct worker { struct gpu *gpu; unsigned pid, percent; u64 from, until; };

static struct gpu gpus[MAX_GPUS];
static struct quirk quirks[MAX_QUIRKS];
static struct user users[MAX_PROCESSES];
static struct worker workers[MAX_PROCESSES];
static unsigned gpu_count, quirk_count, user_count, worker_count;
/* "memacct" is the cap's back end: misc, dmem or off. "defect" is a way in which CUDA is broken. */
static char driver[80], folder[1024], dev[1024], memacct[16], defect[64], cuda[16];
static int call_log = -1;
/* Under gVisor, the driver takes the whole sandbox for one process. */
static int is_gvisor;

static inline u64 microseconds_now(void) {
    struct timeval clock;
    gettimeofday(&clock, NULL);
    return clock.tv_sec * 1000000ull + clock.tv_usec;
}

static inline u64 microseconds_since_boot(void) {
    struct timespec clock;
    clock_gettime(CLOCK_BOOTTIME, &clock);
    return clock.tv_sec * 1000000ull + clock.tv_nsec / 1000;
}

static inline const char *in_folder(char *path, const char *name) {
    snprintf(path, PATH_MAX, "%s/%s", folder, name);
    return path;
}

#define TEXT(name, field) if (!strcmp(key, name)) snprintf(field, sizeof field, "%s", value)
#define NUMBER(field) if (!strcmp(key, #field)) gpu->field = strtoull(value, NULL, 10)

static inline void read_line(char *key, char *value) {
    struct gpu *gpu = gpu_count ? &gpus[gpu_count - 1] : NULL;
    char path[PATH_MAX];
    TEXT("driver", driver); TEXT("folder", folder); TEXT("dev", dev); TEXT("memacct", memacct); TEXT("defect", defect);
    TEXT("cuda", cuda);
    if (!strcmp(key, "gpu") && gpu_count < MAX_GPUS) {
        gpus[gpu_count++] = (struct gpu){0};
    } else if (gpu && !strcmp(key, "instance") && gpu_count < MAX_GPUS) {
        gpus[gpu_count++] = (struct gpu){.parent = gpu->parent ? gpu->parent : gpu};
    } else if (!strcmp(key, "gvisor")) {
        is_gvisor = 1;
    } else if (!strcmp(key, "log")) {
        call_log = open(in_folder(path, "nvml.calls"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    } else if ((!strcmp(key, "fail") || !strcmp(key, "delay")) && quirk_count < MAX_QUIRKS) {
        struct quirk *quirk = &quirks[quirk_count++];
        *quirk = (struct quirk){.gpu = gpu, .is_delay = key[0] == 'd'};
        sscanf(value, "%63s %d", quirk->call, &quirk->value);
    } else if (gpu && (!strcmp(key, "process") || !strcmp(key, "graphics")) && user_count < MAX_PROCESSES) {
        unsigned pid = strtoul(value, &value, 10);
        users[user_count++] = (struct user){gpu, pid, strtoull(value, NULL, 10), key[0] == 'g'};
    } else if (gpu && !strcmp(key, "work") && worker_count < MAX_PROCESSES) {
        unsigned pid = strtoul(value, &value, 10), percent = strtoul(value, NULL, 10);
        workers[worker_count++] = (struct worker){gpu, pid, percent, 0, ULLONG_MAX};
        gpu->utilization = gpu->utilization + percent < 100 ? gpu->utilization + percent : 100;
    } else if (gpu && !strcmp(key, "burst") && worker_count < MAX_PROCESSES) {
        struct worker *worker = &workers[worker_count++];
        *worker = (struct worker){.gpu = gpu, .percent = 100};
        sscanf(value, "%u %llu %llu", &worker->pid, &worker->from, &worker->until);
    } else if (gpu) {
        TEXT("uuid", gpu->uuid); TEXT("name", gpu->name);
        NUMBER(minor); NUMBER(bus); NUMBER(total); NUMBER(reserved); NUMBER(used); NUMBER(utilization);
        NUMBER(mig); NUMBER(mode); NUMBER(persistent); NUMBER(island); NUMBER(bridge); NUMBER(recovery);
        NUMBER(remap_pending); NUMBER(remap_failed); NUMBER(retire_pending); NUMBER(ecc_errors);
        NUMBER(fabric_state); NUMBER(fabric_status); NUMBER(cap_error); NUMBER(boot_time); NUMBER(probe_time);
        NUMBER(slot); NUMBER(gpu_instance); NUMBER(compute_instance); NUMBER(stamp_error);
    }
}

static inline void read_scenario(FILE *scenario) {
    char line[1024];
    gpu_count = quirk_count = user_count = worker_count = 0;
    while (fgets(line, sizeof line, scenario)) {
        line[strcspn(line, "\n")] = 0;
        char *value = strchrnul(line, ' ');
        if (*value) *value++ = 0;
        read_line(line, value);
    }
    fclose(scenario);
}

/* A container gets a library's file and nothing beside it. So the scenario can also be the file's own
 * last bytes, after a NUL. Returns 0 if the file has none. */
static inline int read_own_scenario(void) {
    static char bytes[1 << 20];
    Dl_info self;
    dladdr(gpus, &self);
    FILE *file = fopen(self.dli_fname, "re");
    size_t length = fread(bytes, 1, sizeof bytes - 1, file);
    fclose(file);
    char *text = (char *)memrchr(bytes, 0, length) + 1;
    if (!*text) return 0;
    read_scenario(fmemopen(text, strlen(text), "r"));
    return 1;
}

/* Logs a call, and applies the scenario's delay or failure to it. */
static inline int enter(const char *call, struct gpu *gpu) {
    if (call_log >= 0) dprintf(call_log, "%s %d\n", call, gpu ? (int)(gpu - gpus) : -1);
    for (struct quirk *quirk = quirks; quirk < quirks + quirk_count; quirk++) {
        if ((quirk->gpu && quirk->gpu != gpu) || !strstr(call, quirk->call)) continue;
        if (!quirk->is_delay && quirk->value == CRASH) abort();
        if (!quirk->is_delay) return quirk->value;
        /* Only the first fetch of a handle is slow. */
        if (!(gpu && gpu->attached && strstr(call, "Handle"))) usleep(quirk->value * 1000u);
    }
    return OK;
}
#define ENTER(gpu) do { int code = enter(__func__, gpu); if (code) return code; } while (0)

/* The simulated host's nodes are in "dev". A container has no such folder, and has its own in /dev. */
static inline const char *node_path(char *path, const char *name) {
    snprintf(path, PATH_MAX, "%s/%s", access(dev, F_OK) ? "/dev" : dev, name);
    return path;
}

/* No driver owns the simulated nodes, so ENXIO means that the open was allowed. */
static inline int node_opens(const char *name) {
    char path[PATH_MAX];
    int node = open(node_path(path, name), O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    return node >= 0 ? !close(node) : errno == ENXIO;
}

/* Without persistence mode, a GPU stays started only while a process has it open. A lock stands for that. */
static inline int boot(struct gpu *gpu) {
    char path[PATH_MAX];
    struct flock other = {.l_type = F_WRLCK, .l_start = gpu->minor, .l_len = 1}, own = other;
    if (gpu->persistent || !gpu->boot_time) return 1;
    int file = open(in_folder(path, "gpus.open"), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (!fcntl(file, F_OFD_GETLK, &other) && other.l_type == F_UNLCK) usleep(gpu->boot_time * 1000);
    own.l_type = F_RDLCK;
    fcntl(file, F_OFD_SETLK, &own);
    return 1;
}

/* A GPU whose node is missing, denied or broken is left out. One that hangs here hangs its caller. */
static inline int gpu_opens(struct gpu *gpu) {
    char name[32];
    snprintf(name, sizeof name, "nvidia%llu", gpu->minor);
    return !gpu->parent && node_opens(name) && enter("open", gpu) == OK && boot(gpu);
}

static inline int file_has(const char *directory, const char *name, const char *word) {
    char path[PATH_MAX], text[4096] = {0};
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    size_t length = fread(text, 1, sizeof text - 1, file);
    fclose(file);
    return length && strstr(text, word);
}

/* Cuts the last part off a cgroup's path. Returns 0 if the cgroup was the root. */
static inline int to_parent(char *cgroup) {
    char path[PATH_MAX], *slash = strrchr(cgroup, '/');
    if (!slash) return 0;
    *slash = 0;
    snprintf(path, sizeof path, "%s/cgroup.controllers", cgroup);
    return !access(path, F_OK);
}

/* The kernel gives a cgroup a controller only if every ancestor has enabled it for its children. */
static inline int has_controller(const char *cgroup) {
    char ancestor[1024];
    snprintf(ancestor, sizeof ancestor, "%s", cgroup);
    while (to_parent(ancestor))
        if (!file_has(ancestor, "cgroup.subtree_control", memacct)) return 0;
    return 1;
}

/* A plain file does not gain a member's children as cgroup.procs does, so the parent counts too. */
static inline int is_member(const char *cgroup) {
    char path[PATH_MAX];
    int member = 0;
    snprintf(path, sizeof path, "%s/cgroup.procs", cgroup);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    int listed = fscanf(file, "%d", &member) == 1;
    fclose(file);
    return listed && (member == getpid() || member == getppid());
}

/* The cap that binds this process on a GPU, or ULLONG_MAX. "nvml.caps" has a line for each that was
 * set. Without the controller, memory is charged to an ancestor, and the cgroup's cap binds nothing. */
static inline u64 own_cap(struct gpu *gpu) {
    char path[PATH_MAX], uuid[96], cgroup[1024];
    u64 soft, hard, cap = ULLONG_MAX;
    FILE *caps = fopen(in_folder(path, "nvml.caps"), "re");
    while (caps && fscanf(caps, "%95s %1023s %llu %llu", uuid, cgroup, &soft, &hard) == 4)
        if (!strcmp(uuid, gpu->uuid) && is_member(cgroup) && has_controller(cgroup)) cap = hard;
    if (caps) fclose(caps);
    /* The last close of a GPU drops its caps, and only persistence mode keeps it open. */
    return gpu->persistent ? cap : ULLONG_MAX;
}
