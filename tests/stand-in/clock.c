// Preloaded, this moves the wall clock of one program by SHIFT_DAYS.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  int outcome = syscall(SYS_clock_gettime, clock, time);
  const char *days = getenv("SHIFT_DAYS");
  if (outcome == 0 && clock == CLOCK_REALTIME && days) time->tv_sec += atol(days) * 86400;
  return outcome;
}
