/* Loads libcuda in the way that argv[1] names, and prints the file that each of two functions is in.
 * The library wraps the first, and not the second. */
#include "driver.h"

static const char *file_of(void *address) {
    Dl_info found;
    return dladdr(address, &found) ? strrchr(found.dli_fname, '/') + 1 : "nowhere";
}

static void *load(const char *way) {
    if (!strcmp(way, "global")) return dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL) ? RTLD_DEFAULT : (abort(), NULL);
    if (!strcmp(way, "deepbind")) return dlopen("libcuda.so.1", RTLD_NOW | RTLD_DEEPBIND);
    if (!strcmp(way, "namespace")) return dlmopen(LM_ID_NEWLM, "libcuda.so.1", RTLD_LAZY);
    if (!strcmp(way, "twice")) return dlopen("libcuda.so.1", RTLD_LAZY), dlopen("libcuda.so.1", RTLD_LAZY);
    if (!strcmp(way, "noload")) return dlopen("libcuda.so.1", RTLD_LAZY), dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!strcmp(way, "reopened")) return dlclose(dlopen("libcuda.so.1", RTLD_LAZY)), dlopen("libcuda.so.1", RTLD_LAZY);
    return dlopen(way, RTLD_LAZY);
}

int main(int count, char **arguments) {
    void *library = load(arguments[count - 1]), *wrapped, *other;
    function look_up = dlsym(library, "cuGetProcAddress_v2");
    if (!look_up) return puts(dlerror()), 1;
    CHECK(look_up("cuMemAlloc", &wrapped, 12000, 0ull, NULL));
    CHECK(look_up("cuLaunchKernel", &other, 12000, 0ull, NULL));
    if (wrapped != dlsym(library, "cuMemAlloc_v2") || other != dlsym(library, "cuLaunchKernel")) return puts("the lookup differs"), 1;
    printf("%s %s\n", file_of(wrapped), file_of(other));
    return 0;
}
