/* A program that uses NVIDIA's CUDA runtime. With no GPU, the runtime gets as far as cuInit.
 *
 * It then searches its own writable memory, and the runtime's, for the addresses of cuMemAlloc_v2 in
 * each library. That shows which of them the runtime has looked up and kept.
 */
#include "driver.h"
#include <link.h>

int cudaMalloc(void **address, size_t bytes);

static int count_copies(struct dl_phdr_info *object, size_t size, void *search) {
    u64 *sought = search;
    (void)size;
    if (*object->dlpi_name && !strstr(object->dlpi_name, "libcudart")) return 0;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
        u64 *words = (u64 *)((object->dlpi_addr + part->p_vaddr + 7) & ~7ull);
        for (size_t at = 0; part->p_type == PT_LOAD && part->p_flags & PF_W && at + 1 < part->p_memsz / 8; at++)
            sought[1] += words[at] == sought[0];
    }
    return 0;
}

static const char *keeps(const char *library) {
    void *loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    u64 search[2] = {loaded ? (u64)dlsym(loaded, "cuMemAlloc_v2") : 0, 0};
    if (search[0]) dl_iterate_phdr(count_copies, search);
    return search[1] ? "yes" : "no";
}

int main(void) {
    void *address;
    printf("error %d\n", cudaMalloc(&address, 1));
    printf("public: %s, private: %s\n", keeps("libcuda.so.1"), keeps("libtfgpu-cuda.so"));
    return 0;
}
