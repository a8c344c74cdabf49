/* What each process has on each GPU, which the kernel module would know. It is kept in "cuda.use".
 *
 * A process has a row, and holds a lock on it. So the row ends with the process, and the kernel gives
 * its PID as the reader's namespace knows it, as the driver does from release 575.
 */
#include <sys/file.h>
#include <sys/mman.h>

enum { MAX_ROWS = 256 };

/* NVML's figure for a process leaves managed memory out. The times are those of its last run of long kernels. */
struct row { u64 bytes[MAX_GPUS], managed[MAX_GPUS], worked_from[MAX_GPUS], worked_until[MAX_GPUS]; };
/* "peak" is the most that all processes together have had at once. */
struct use { u64 peak[MAX_GPUS]; struct row rows[MAX_ROWS]; };

static struct use *use;
/* It is never closed, which would drop this process's lock. */
static int use_file = -1;

/* A container cannot reach the host's folder, and then knows only of itself. */
static inline void open_use(int flags) {
    char path[PATH_MAX];
    if (use_file >= 0) return;
    use_file = open(in_folder(path, "cuda.use"), O_RDWR | O_CLOEXEC | flags, 0666);
    if (use_file >= 0 && ftruncate(use_file, sizeof *use)) abort();
    use = mmap(NULL, sizeof *use, PROT_READ | PROT_WRITE, use_file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, use_file, 0);
}

static inline struct flock lock_on(struct row *row) {
    return (struct flock){.l_type = F_WRLCK, .l_start = row - use->rows, .l_len = 1};
}

/* -1 if the row's process has ended, and 0 if it is outside the caller's PID namespace. */
static inline int owner_of(struct row *row) {
    struct flock lock = lock_on(row);
    if (fcntl(use_file, F_OFD_GETLK, &lock)) return getpid();
    return lock.l_type == F_UNLCK ? -1 : lock.l_pid;
}

static inline u64 used_by_cuda(struct gpu *gpu) {
    u64 sum = 0;
    for (struct row *row = use->rows; row < use->rows + MAX_ROWS; row++) {
        u64 bytes = row->bytes[gpu - gpus] + row->managed[gpu - gpus];
        if (bytes && (owner_of(row) >= 0 || !strcmp(defect, "leaks"))) sum += bytes;
    }
    return sum;
}

/* The caller holds the lock on the whole file. */
static inline struct row *take_row(void) {
    for (struct row *row = use->rows; row < use->rows + MAX_ROWS; row++) {
        static const struct row empty;
        struct flock lock = lock_on(row);
        if (use_file < 0) return row;
        if (owner_of(row) >= 0 || (!strcmp(defect, "leaks") && memcmp(row, &empty, sizeof empty))) continue;
        *row = empty;
        fcntl(use_file, F_SETLK, &lock);
        return row;
    }
    abort();
}
