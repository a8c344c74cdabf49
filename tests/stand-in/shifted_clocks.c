/* A library to preload, which shifts one program's clocks. The wall clock is WALL_SHIFT seconds ahead, and the time
 * since boot BOOT_SHIFT. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *out) {
    if (syscall(SYS_clock_gettime, clock, out)) return -1;
    const char *shift = clock == CLOCK_REALTIME ? getenv("WALL_SHIFT") : clock == CLOCK_BOOTTIME ? getenv("BOOT_SHIFT") : NULL;
    if (shift) out->tv_sec += atoll(shift);
    return 0;
}

int gettimeofday(struct timeval *out, void *zone) {
    struct timespec now;
    (void)zone;
    if (clock_gettime(CLOCK_REALTIME, &now)) return -1;
    *out = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    return 0;
}
