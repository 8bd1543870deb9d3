/* Writes the blocks that test_decompositions.py has put in the file RANK.blocks, once with each form of
 * the call: to the dataset "blocking", and to two steps of "ordered". */
#include "harness.h"

#include <sys/mman.h>

static FILE* input;

static void take(void* into, size_t bytes) { REQUIRE(fread(into, 1, bytes, input) == bytes); }

static int64_t number(void) {
    int64_t value;
    take(&value, sizeof value);
    return value;
}

static void numbers(int64_t* into, int count) { take(into, count * sizeof *into); }

int main(void) {
    char name[32], fill_value[16];
    int64_t shape[GPUWRITE_MAX_DIMS];
    gpuwrite_block blocks[64];
    const void* data[LENGTH(blocks)];
    gpuwrite_dataset_options options = gpuwrite_default_dataset_options();

    start_mpi();
    gpuwrite_context* context = start_gpuwrite(MPI_COMM_WORLD);
    snprintf(name, sizeof name, "%d.blocks", rank);
    REQUIRE((input = fopen(name, "rb")) != NULL);
    const gpuwrite_dtype dtype = (gpuwrite_dtype)number();
    const int ndim = number(), count = number();
    REQUIRE(count <= (int)LENGTH(blocks));
    numbers(shape, ndim);
    numbers(options.chunks, ndim);
    take(fill_value, sizeof fill_value);
    options.fill_value = fill_value;
    for (int i = 0; i < count; i++) {
        blocks[i] = gpuwrite_default_block();
        blocks[i].ndim = ndim;
        blocks[i].dtype = dtype;
        numbers(blocks[i].offset, ndim);
        numbers(blocks[i].shape, ndim);
        numbers(blocks[i].ghosts_before, ndim);
        numbers(blocks[i].ghosts_after, ndim);
        numbers(blocks[i].strides, ndim);
        const int64_t first = number(), bytes = number();
        /* The array is made read-only, so that a change to the caller's array would fault. */
        char* array = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        take(array, bytes);
        REQUIRE(mprotect(array, bytes + 1, PROT_READ) == 0);
        data[i] = bytes ? (const char*)placed(array, bytes) + first : NULL;
    }

    gpuwrite_file* file;
    gpuwrite_dataset *blocking, *ordered;
    OK(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, NULL, &file));
    OK(gpuwrite_define(file, "blocking", GPUWRITE_FIXED, dtype, ndim, shape, 0, NULL, &options, &blocking));
    OK(gpuwrite_define(file, "ordered", GPUWRITE_STEPS, dtype, ndim, shape, count, blocks, &options,
                       &ordered));
    OK(count > 1 ? gpuwrite_write_blocks(blocking, count, data, blocks, NULL)
                 : gpuwrite_write(blocking, count ? data[0] : NULL, count ? blocks : NULL, NULL));
    for (int step = 0; step < 2; step++) {
        OK(gpuwrite_begin_step(file, step));
        OK(count > 1 ? gpuwrite_write_blocks_async(ordered, count, data, blocks, NULL)
                     : gpuwrite_write_async(ordered, count ? data[0] : NULL, count ? blocks : NULL, NULL));
        OK(gpuwrite_end_step(file));
    }
    OK(gpuwrite_close(file));
    OK(gpuwrite_finalize(context));
    return MPI_Finalize();
}
