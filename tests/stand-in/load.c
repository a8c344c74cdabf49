/* Loads each library that is named, as a glibc program would, and prints which copy it got. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **names) {
    for (int at = 1; at < count; at++) {
        void *library = dlopen(names[at], RTLD_NOW);
        const char *(*origin)(void) = library ? dlsym(library, "origin") : NULL;
        printf("%s %s\n", names[at], origin ? origin() : dlerror());
    }
    return 0;
}
