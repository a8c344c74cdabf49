/* Makes the first call of the loader that argv[1] names, at which that loads each vendor's library. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { EGL_EXTENSIONS = 0x3055 };

int main(int count, char **arguments) {
    const char *name = arguments[count - 1];
    void *loader = dlopen(name, RTLD_NOW);
    unsigned found;
    if (!loader) return puts(dlerror()), 1;
#define CALL(function, ...) ((int (*)())dlsym(loader, #function))(__VA_ARGS__)
    if (strstr(name, "vulkan")) CALL(vkEnumerateInstanceExtensionProperties, NULL, &found, NULL);
    if (strstr(name, "EGL")) CALL(eglQueryString, NULL, EGL_EXTENSIONS);
    if (strstr(name, "OpenCL")) CALL(clGetPlatformIDs, 0, NULL, &found);
    return 0;
}
