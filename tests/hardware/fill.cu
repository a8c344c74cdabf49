/* usage: fill MIB [COMMAND…]   It does what fill.py does, through nvcc's static runtime. */
#include <cstdio>
#include <cstdlib>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

const size_t PIECE_MIB = 32;

__global__ void mark(char *piece) { piece[threadIdx.x] = 1; }

int main(int count, char **arguments) {
    size_t reached = 0;
    for (; reached < strtoul(arguments[1], NULL, 10); reached += PIECE_MIB) {
        char *piece;
        cudaError_t error = cudaMalloc(&piece, PIECE_MIB << 20);
        if (error == cudaErrorMemoryAllocation) break;
        if (error == cudaSuccess) {
            mark<<<1, 32>>>(piece);
            error = cudaGetLastError();
        }
        if (error == cudaSuccess) error = cudaDeviceSynchronize();
        if (error != cudaSuccess) {
            fprintf(stderr, "error %d: %s\n", error, cudaGetErrorString(error));
            return 1;
        }
    }
    printf("reached %zu\n", reached);
    fflush(stdout);
    pid_t child;
    int status = 0;
    if (count > 2 && (posix_spawnp(&child, arguments[2], NULL, NULL, arguments + 2, environ) || waitpid(child, &status, 0) < 0)) return 1;
    return status != 0;
}
