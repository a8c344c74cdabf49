/* One thread makes the first context, while another loads a library whose constructor uses CUDA, and so
 * holds the loader's lock. With LIBRARY, this file is that library. usage: constructor LIBRARY */
#include "driver.h"
#include <pthread.h>
#include <semaphore.h>

#ifdef LIBRARY
extern sem_t is_loading;

__attribute__((constructor)) static void start(void) {
    sem_post(&is_loading);
    /* The other thread gets as far as it can meanwhile. */
    usleep(200000);
    CHECK(use_device(0));
    u64 address;
    CHECK(CUDA(cuMemAlloc_v2)(&address, 2ull * MIB));
}
#else
sem_t is_loading;

static void *load(void *library) { return dlopen(library, RTLD_NOW); }

int main(int count, char **arguments) {
    function retain = CUDA(cuDevicePrimaryCtxRetain);
    pthread_t loader;
    void *context;
    alarm(60);
    CHECK(CUDA(cuInit)(0));
    sem_init(&is_loading, 0, 0);
    pthread_create(&loader, NULL, load, arguments[count - 1]);
    sem_wait(&is_loading);
    CHECK(retain(&context, 0));
    pthread_join(loader, NULL);
    return puts("both finished") < 0;
}
#endif
