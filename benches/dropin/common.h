/* What the benchmark's programs share. Each writes a cube of float32 from a raw file, in slabs of whole
 * planes:
 *
 *     PROGRAM INPUT OUTPUT REPEATS
 *
 * Rank 0 prints the seconds of each repeat, from the creation of the file until it is closed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), _exit(1)))

static int rank, ranks;
static size_t side, planes, bytes, chunk[3];
static float* slab;

static inline void load(const char* path) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    struct stat status;
    REQUIRE(stat(path, &status) == 0);
    while (4 * side * side * side < (size_t)status.st_size) side++;
    planes = side / ranks;
    bytes = 4 * planes * side * side;
    chunk[0] = side / 16;
    chunk[1] = chunk[2] = side / 4;
    FILE* file = fopen(path, "rb");
    slab = malloc(bytes);
    REQUIRE(side % 16 == 0 && side % ranks == 0 && file && slab);
    REQUIRE(pread(fileno(file), slab, bytes, rank * bytes) == (ssize_t)bytes);
    fclose(file);
}

static inline void* driver_function(const char* name) {
    void* driver = dlopen("libcuda.so", RTLD_NOW);
    void* function = dlsym(driver ? driver : dlopen("libcuda.so.1", RTLD_NOW), name);
    REQUIRE(function);
    return function;
}

#define DRIVER(name, types, arguments) REQUIRE(((int(*) types)driver_function(#name))arguments == 0)

/* Returns a copy of the slab on the first GPU. */
static inline void* on_device(void) {
    void *context, *copy;
    DRIVER(cuInit, (unsigned), (0));
    DRIVER(cuDevicePrimaryCtxRetain, (void**, int), (&context, 0));
    DRIVER(cuCtxSetCurrent, (void*), (context));
    DRIVER(cuMemAlloc_v2, (void**, size_t), (&copy, bytes));
    DRIVER(cuMemcpyHtoD_v2, (void*, const void*, size_t), (copy, slab, bytes));
    return copy;
}

static inline void time_writes(void (*write_file)(const char*), const char* path, const char* repeats) {
    for (int left = atoi(repeats); left > 0; left--) {
        if (rank == 0) unlink(path);
        MPI_Barrier(MPI_COMM_WORLD);
        const double start = MPI_Wtime();
        write_file(path);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) printf("%.6f\n", MPI_Wtime() - start);
    }
}
