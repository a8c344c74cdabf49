/* Processes race for one share, while they fork and are stopped and killed. usage: stress SEED ROUNDS
 *
 * It stands in front of fcntl, to pause between the library's steps so that races are likely. With
 * SWAP_STEPS, a lock that should grow before the others are added up grows only afterwards.
 */
#include "driver.h"
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { WORKERS = 5, PIECES = 3, OPERATIONS_PER_ROUND = 40 };

static struct { _Atomic u64 grants, refusals, forks; } *counts;
static struct flock put_off;
static int put_off_file = -1;

static int set_lock(int file, struct flock *lock) {
    usleep(rand() % 50);
    return syscall(SYS_fcntl, file, F_OFD_SETLK, lock);
}

static void finish_growing(void) {
    if (put_off_file >= 0) set_lock(put_off_file, &put_off);
    put_off_file = -1;
}

int fcntl(int file, int command, ...) {
    va_list arguments;
    va_start(arguments, command);
    struct flock *lock = va_arg(arguments, struct flock *);
    va_end(arguments);
    if (command != F_OFD_SETLK) return syscall(SYS_fcntl, file, command, lock);
    finish_growing();
#ifdef SWAP_STEPS
    if (lock->l_type == F_RDLCK && lock->l_len > 1) return put_off = *lock, put_off_file = file, 0;
#endif
    return set_lock(file, lock);
}

/* A child shares its parent's lock, and outlives it if the parent is killed meanwhile. */
static void fork_and_free(u64 address) {
    pid_t child = fork();
    if (!child) CUDA(cuMemFree_v2)(address), usleep(rand() % 500), _exit(0);
    counts->forks++;
    waitpid(child, NULL, 0);
}

static void work(void) {
    u64 pieces[PIECES] = {0};
    while (use_device(0)) finish_growing(), counts->refusals++;
    for (;; finish_growing()) {
        u64 *piece = &pieces[rand() % PIECES];
        if (rand() % 50 == 0) fork_and_free(*piece);
        if (*piece) {
            CHECK(CUDA(cuMemFree_v2)(*piece));
            *piece = 0;
            continue;
        }
        int result = CUDA(cuMemAlloc_v2)(piece, (u64)(2 + rand() % 3000) * MIB);
        if (result != OUT_OF_MEMORY) CHECK(result);
        if (result) counts->refusals++; else counts->grants++;
    }
}

static pid_t start_worker(void) {
    unsigned seed = rand();
    pid_t worker = fork();
    if (!worker) prctl(PR_SET_PDEATHSIG, SIGKILL), srand(seed), work();
    return worker;
}

static void end(pid_t worker) {
    int status;
    kill(worker, SIGKILL);
    waitpid(worker, &status, 0);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL) fprintf(stderr, "a worker ended by itself\n"), exit(1);
}

int main(int count, char **arguments) {
    pid_t workers[WORKERS];
    u64 free_bytes, total;
    int rounds = count == 3 ? atoi(arguments[2]) : 0;
    srand(atoi(arguments[1]));
    counts = mmap(NULL, sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    /* The children of a killed worker become this process's, so that it can wait for them. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    for (int at = 0; at < WORKERS; at++) workers[at] = start_worker();
    for (int round = 0; round < rounds; round++) {
        pid_t *victim = &workers[rand() % WORKERS];
        while (counts->grants + counts->refusals < (u64)round * OPERATIONS_PER_ROUND) usleep(500);
        kill(*victim, SIGSTOP);
        usleep(rand() % 2000);
        if (rand() % 2) {
            kill(*victim, SIGCONT);
            continue;
        }
        end(*victim);
        *victim = start_worker();
    }
    for (int at = 0; at < WORKERS; at++) end(workers[at]);
    while (wait(NULL) > 0) {}

    CHECK(use_device(0));
    CHECK(CUDA(cuMemGetInfo_v2)(&free_bytes, &total));
    printf("{\"grants\": %llu, \"refusals\": %llu, \"forks\": %llu, \"free_mib\": %llu}\n", counts->grants, counts->refusals,
           counts->forks, free_bytes / MIB);
    return 0;
}
