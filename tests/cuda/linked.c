/* A program that is linked against libcuda. The test reads where the loader binds each function. */
#include <stdio.h>

int cuMemAlloc_v2(unsigned long long *address, size_t bytes), cuDriverGetVersion(int *version);

int main(void) {
    int version = 0;
    unsigned long long address;
    cuDriverGetVersion(&version);
    printf("CUDA %d, error %d\n", version / 1000, cuMemAlloc_v2(&address, 1));
    return 0;
}
