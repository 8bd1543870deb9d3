/* What the test programs share. They are plain HDF5 programs, which link nothing of gpuwrite.
 *
 * TEST_MEMORY lists the kinds of memory that arrays may be in: host, device and managed. The programs load
 * the CUDA driver themselves, so they also run on the emulator. */
#ifndef HARNESS_H
#define HARNESS_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <dlfcn.h>
#include <hdf5.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define REQUIRE(condition) require(condition, #condition, __FILE__, __LINE__)
#define OK(call) checked(call, #call, __FILE__, __LINE__)

static int rank, ranks;
/* A failure prints this text, which says what the program was doing. */
static char doing[1024];

static inline void require(bool holds, const char* text, const char* source, int line) {
    if (holds) return;
    fprintf(stderr, "rank %d, %s:%d: %s\n%s\n", rank, source, line, text, doing);
    /* HDF5's exit handler would wait for the other ranks. */
    _exit(1);
}

static inline hid_t checked(hid_t result, const char* text, const char* source, int line) {
    require(result >= 0, text, source, line);
    return result;
}

static inline void start_mpi(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}

static inline hid_t parallel_access(void) {
    const hid_t access = OK(H5Pcreate(H5P_FILE_ACCESS));
    OK(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
    return access;
}

static inline hid_t collective_transfer(void) {
    const hid_t transfer = OK(H5Pcreate(H5P_DATASET_XFER));
    OK(H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE));
    return transfer;
}

static inline void* driver_function(const char* name) {
    static void* driver;
    if (!driver) driver = dlopen("libcuda.so", RTLD_NOW);
    if (!driver) driver = dlopen("libcuda.so.1", RTLD_NOW);
    REQUIRE(driver != NULL);
    void* function = dlsym(driver, name);
    REQUIRE(function != NULL);
    return function;
}

#define DRIVER(name, types, arguments) REQUIRE(((int(*) types)driver_function(#name))arguments == 0)

static inline void use_device(void) {
    static void* context;
    if (context) return;
    DRIVER(cuInit, (unsigned), (0));
    DRIVER(cuDevicePrimaryCtxRetain, (void**, int), (&context, 0));
    DRIVER(cuCtxSetCurrent, (void*), (context));
}

typedef enum { HOST, DEVICE, MANAGED, MEMORIES } Memory;
static const char* const MEMORY_NAMES[] = {"host", "device", "managed"};

static inline bool may_use(Memory memory) {
    const char* allowed = getenv("TEST_MEMORY");
    return strstr(allowed ? allowed : "host", MEMORY_NAMES[memory]) != NULL;
}

/* Returns a new copy of a host array, in that kind of memory. */
static inline void* placed(Memory memory, const void* array, size_t bytes) {
    void* copy;
    if (memory == HOST) return memcpy(malloc(bytes), array, bytes);
    use_device();
    if (memory == DEVICE) DRIVER(cuMemAlloc_v2, (void**, size_t), (&copy, bytes));
    if (memory == MANAGED) DRIVER(cuMemAllocManaged, (void**, size_t, unsigned), (&copy, bytes, 1));
    DRIVER(cuMemcpyHtoD_v2, (void*, const void*, size_t), (copy, array, bytes));
    return copy;
}

/* Copies a result of `placed` to a host array, and frees that result. */
static inline void take_back(Memory memory, void* array, void* copy, size_t bytes) {
    if (memory == HOST) {
        memcpy(array, copy, bytes);
        free(copy);
    } else {
        DRIVER(cuMemcpyDtoH_v2, (void*, const void*, size_t), (array, copy, bytes));
        DRIVER(cuMemFree_v2, (void*), (copy));
    }
}

/* Returns the last kind of memory that TEST_MEMORY allows, up to `wanted`. */
static inline Memory nearest(Memory wanted) {
    return wanted == HOST || may_use(wanted) ? wanted : nearest(wanted - 1);
}

/* Makes a dataset with shuffle and deflate. */
static inline hid_t create_compressed(hid_t file, const char* name, hid_t type, int axes,
                                      const hsize_t* extent, const hsize_t* chunk) {
    const hid_t space = OK(H5Screate_simple(axes, extent, NULL)),
                creation = OK(H5Pcreate(H5P_DATASET_CREATE));
    OK(H5Pset_chunk(creation, axes, chunk));
    OK(H5Pset_shuffle(creation));
    OK(H5Pset_deflate(creation, 1));
    const hid_t dataset = OK(H5Dcreate2(file, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT));
    OK(H5Pclose(creation));
    OK(H5Sclose(space));
    return dataset;
}

#endif
