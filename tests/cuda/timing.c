/* Times calls through the capping library, and straight to the driver behind it, in alternating rounds.
 * usage: timing OTHER_PROCESSES. It prints the median microseconds of each, as JSON. */
#include "driver.h"
#include <sys/prctl.h>
#include <time.h>

enum { ROUNDS = 101, CALLS = 200 };

static const char *libraries[] = {"libcuda.so.1", "libtfgpu-cuda.so"};
static u64 results;
static void *kernel;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

/* The size is that of a whole step, so that every call moves the lock. */
static double allocate_and_free(const char *library) {
    function allocate = find(library, "cuMemAlloc_v2"), release = find(library, "cuMemFree_v2");
    u64 address;
    double start = now();
    for (int call = 0; call < CALLS; call++) {
        CHECK(allocate(&address, 2ull * MIB));
        CHECK(release(address));
    }
    return (now() - start) / CALLS;
}

static double launch(const char *library) {
    function launch_kernel = find(library, "cuLaunchKernel");
    u64 *arguments[] = {&results};
    double start = now();
    for (int call = 0; call < CALLS; call++) CHECK(launch_kernel(kernel, 1, 1, 1, 256, 1, 1, 0, NULL, arguments, NULL));
    return (now() - start) / CALLS;
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static void print_medians(const char *name, double (*measure)(const char *)) {
    double times[2][ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        for (int turn = 0; turn < 2; turn++) times[(round + turn) % 2][round] = measure(libraries[(round + turn) % 2]);
    for (int which = 0; which < 2; which++) qsort(times[which], ROUNDS, sizeof(double), ascending);
    printf("\"%s\": [%f, %f], ", name, times[0][ROUNDS / 2], times[1][ROUNDS / 2]);
}

static void start_other_process(void) {
    int ready[2];
    char byte;
    CHECK(pipe(ready));
    if (!fork()) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        CHECK(use_device(0));
        CHECK(write(ready[1], "", 1) != 1);
        pause();
    }
    close(ready[1]);
    CHECK(read(ready[0], &byte, 1) != 1);
}

int main(int count, char **arguments) {
    void *module;
    for (int others = atoi(arguments[count - 1]); others; others--) start_other_process();
    CHECK(use_device(0));
    CHECK(CUDA(cuMemAlloc_v2)(&results, 2ull * MIB));
    CHECK(CUDA(cuModuleLoadData)(&module, ".entry squares("));
    CHECK(CUDA(cuModuleGetFunction)(&kernel, module, "squares"));
    printf("{");
    print_medians("allocation", allocate_and_free);
    print_medians("launch", launch);
    printf("\"launch_is_wrapped\": %s}\n", find(libraries[0], "cuLaunchKernel") == find(libraries[1], "cuLaunchKernel") ? "false" : "true");
    return 0;
}
