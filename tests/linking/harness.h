/* What the test programs share. They write out.h5 in the current folder, for pytest to read.
 *
 * TEST_DEVICE is cpu or cuda. With cuda, `placed` puts arrays on the device through the driver API,
 * which the emulator has too. */
#ifndef HARNESS_H
#define HARNESS_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <dlfcn.h>
#include <gpuwrite.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define REQUIRE(condition) require(condition, #condition, __FILE__, __LINE__)
#define OK(call) REQUIRE((call) == GPUWRITE_OK)

static int rank, ranks;

static inline void require(int holds, const char* text, const char* source, int line) {
    if (holds) return;
    fprintf(stderr, "rank %d, %s:%d: %s\nlast message: %s\n", rank, source, line, text, gpuwrite_message());
    exit(1);
}

static inline void start_mpi(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}

static inline int on_device(void) { return strcmp(getenv("TEST_DEVICE"), "cuda") == 0; }

typedef void (*any_function)(void);

static inline any_function driver_function(const char* name) {
    any_function function;
    void* driver = dlopen("libcuda.so", RTLD_NOW);
    void* found = dlsym(driver ? driver : dlopen("libcuda.so.1", RTLD_NOW), name);
    REQUIRE(found != NULL);
    memcpy(&function, &found, sizeof function);
    return function;
}

#define DRIVER(name, types, arguments) REQUIRE(((int(*) types)driver_function(#name))arguments == 0)

static inline void use_device(int ordinal) {
    void* context;
    DRIVER(cuInit, (unsigned), (0));
    DRIVER(cuDevicePrimaryCtxRetain, (void**, int), (&context, ordinal));
    DRIVER(cuCtxSetCurrent, (void*), (context));
}

static inline void* current_context(void) {
    void* context;
    DRIVER(cuCtxGetCurrent, (void**), (&context));
    return context;
}

/* Returns the array itself on the CPU, and otherwise a copy on the device that lasts as long as the
 * program. */
static inline const void* placed(const void* array, size_t bytes) {
    uint64_t copy;
    if (!on_device() || bytes == 0) return array;
    DRIVER(cuMemAlloc_v2, (uint64_t*, size_t), (&copy, bytes));
    DRIVER(cuMemcpyHtoDAsync_v2, (uint64_t, const void*, size_t, void*), (copy, array, bytes, NULL));
    DRIVER(cuStreamSynchronize, (void*), (NULL));
    return (const void*)(uintptr_t)copy;
}

/* Copies the result of `placed` back to the array. */
static inline void fetch(void* array, const void* copy, size_t bytes) {
    if (copy == array) return;
    DRIVER(cuMemcpyDtoHAsync_v2, (void*, uint64_t, size_t, void*), (array, (uintptr_t)copy, bytes, NULL));
    DRIVER(cuStreamSynchronize, (void*), (NULL));
}

static inline gpuwrite_options test_options(void) {
    gpuwrite_options options = gpuwrite_default_options();
    options.device = on_device() ? GPUWRITE_DEVICE_CUDA : GPUWRITE_DEVICE_CPU;
    return options;
}

static inline gpuwrite_context* start_gpuwrite(MPI_Comm comm) {
    gpuwrite_context* context;
    const gpuwrite_options options = test_options();
    if (on_device()) use_device(0);
    OK(gpuwrite_init(comm, &options, &context));
    return context;
}

/* Requires that all ranks have this status, and the same message with it. */
static inline gpuwrite_status agreed(gpuwrite_status status) {
    char mine[1024], first[sizeof mine];
    snprintf(mine, sizeof mine, "%d %s", (int)status, status == GPUWRITE_OK ? "" : gpuwrite_message());
    memcpy(first, mine, sizeof mine);
    MPI_Bcast(first, sizeof first, MPI_CHAR, 0, MPI_COMM_WORLD);
    REQUIRE(strcmp(mine, first) == 0);
    return status;
}

/* Writes a dataset of `base`, `base` + 1 and so on, with 1000 values from each rank of `comm`. */
static inline void write_ramp(gpuwrite_file* file, MPI_Comm comm, const char* name, int32_t base) {
    int32_t values[1000];
    int me, size;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &size);
    const int64_t count = LENGTH(values), offset = count * me, total = count * size;
    for (int i = 0; i < count; i++) values[i] = base + offset + i;
    const gpuwrite_block slab = gpuwrite_slab(1, &offset, &count, 0);
    gpuwrite_dataset* dataset;
    OK(gpuwrite_define(file, name, GPUWRITE_FIXED, GPUWRITE_INT32, 1, &total, 1, &slab, NULL, &dataset));
    OK(gpuwrite_write(dataset, placed(values, sizeof values), &slab, NULL));
}

/* Programs with several scenarios run the one that their first argument names. */
#define SCENARIO(name) \
    if (argc > 1 && strcmp(argv[1], #name) == 0) return name(), MPI_Finalize()

#endif
