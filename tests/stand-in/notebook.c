/* A stand-in for a notebook's kernel. It wakes ten times a second, as CUDA's own thread does. For each SIGUSR1 it runs a
 * small cell, which takes 50 ms of CPU time. */
#include <signal.h>
#include <stdio.h>
#include <time.h>

int main(void) {
    sigset_t cell;
    sigemptyset(&cell);
    sigaddset(&cell, SIGUSR1);
    sigprocmask(SIG_BLOCK, &cell, NULL);
    setlinebuf(stdout);
    puts("ready");
    for (;;) {
        if (sigtimedwait(&cell, NULL, &(struct timespec){.tv_nsec = 100000000}) < 0) continue;
        for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 20;) continue;
        puts("done");
    }
}
