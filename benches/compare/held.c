/* A solver's output step through the public header, with default settings. held.py compiles this file, and
 * gives it the arrays. Each function returns NULL, or a message. */
#include <gpuwrite.h>
#include <stdlib.h>

static gpuwrite_context *context;
static gpuwrite_file *file;
static gpuwrite_dataset *dataset;
static gpuwrite_block *blocks;
static int64_t block_count;

static const char *message(int has_failed) { return has_failed ? gpuwrite_message() : NULL; }

/* Starts the library on all ranks, unless it has been started. */
static gpuwrite_status start(void) { return context ? GPUWRITE_OK : gpuwrite_init(MPI_COMM_WORLD, NULL, &context); }

/* Writes a file with the dataset "array", of which each rank has one block. */
const char *held_write_file(const char *path, int has_file_for_each_rank, int sync, gpuwrite_dtype dtype, int ndim,
                            const int64_t *shape, const int64_t *offset, const int64_t *box, const void *data) {
    gpuwrite_file_options options = gpuwrite_default_file_options();
    options.no_sync = !sync;
    if (has_file_for_each_rank) options.files = GPUWRITE_FILES_RANK;
    gpuwrite_block block = gpuwrite_slab(ndim, offset, box, 0);
    gpuwrite_file *output;
    gpuwrite_dataset *array;
    return message(start() || gpuwrite_open(context, path, GPUWRITE_CREATE, &options, &output) ||
                   gpuwrite_define(output, "array", GPUWRITE_FIXED, dtype, ndim, shape, 1, &block, NULL, &array) ||
                   gpuwrite_write(array, data, &block, NULL) || gpuwrite_close(output));
}

/* Creates a file with the dataset "u". All `count` boxes have the same shape and strides. They are declared
 * only for a dataset of steps. */
const char *held_open(const char *path, gpuwrite_kind kind, int ndim, const int64_t *shape, int64_t count,
                      const int64_t *offsets, const int64_t *box, const int64_t *strides) {
    gpuwrite_discard(file);
    file = NULL;
    free(blocks);
    if (!(blocks = malloc(count * sizeof *blocks))) return "there is no memory for the blocks";
    block_count = count;
    for (int64_t i = 0; i < count; i++) {
        blocks[i] = gpuwrite_slab(ndim, offsets + i * ndim, box, 0);
        memcpy(blocks[i].strides, strides, ndim * sizeof *strides);
    }
    return message(start() || gpuwrite_open(context, path, GPUWRITE_CREATE, NULL, &file) ||
                   gpuwrite_define(file, "u", kind, GPUWRITE_FLOAT32, ndim, shape,
                                   kind == GPUWRITE_STEPS ? count : 0, blocks, NULL, &dataset));
}

/* Writes a step, and then waits for storage. `seconds` gets the times of the write call, of that call until
 * the device is idle, and of the whole step. `wait_for_device` is cuCtxSynchronize, or NULL. */
const char *held_step(int step, const void *const *data, int (*wait_for_device)(void), double *seconds) {
    double began = MPI_Wtime();
    if (gpuwrite_begin_step(file, step)) return message(1);
    double called = MPI_Wtime();
    if (gpuwrite_write_blocks_async(dataset, block_count, data, blocks, NULL)) return message(1);
    seconds[0] = MPI_Wtime() - called;
    if (wait_for_device && wait_for_device()) return "cuCtxSynchronize failed";
    seconds[1] = MPI_Wtime() - called;
    if (gpuwrite_end_step(file)) return message(1);
    seconds[2] = MPI_Wtime() - began;
    return message(gpuwrite_flush(file));
}

const char *held_write_each(const void *const *data) {
    for (int64_t i = 0; i < block_count; i++)
        if (gpuwrite_write(dataset, data[i], &blocks[i], NULL)) return message(1);
    return NULL;
}

const char *held_close(void) {
    gpuwrite_status status = gpuwrite_close(file);
    file = NULL;
    return message(status);
}

const char *held_finalize(void) {
    gpuwrite_status status = gpuwrite_finalize(context);
    context = NULL;
    file = NULL;
    return message(status);
}
