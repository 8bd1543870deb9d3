/* Makes the calls that calls.py has put in the file RANK.calls. Rank 0 prints the failure of any call. */
#include "script.h"

enum { OPEN, DEFINE, WRITE, BEGIN_STEP, END_STEP, RESUME, CLOSE, STOP, ATTRIBUTE };
enum { MOST = 2000 };

static gpuwrite_file* file;
static gpuwrite_dataset* datasets[MOST];

static gpuwrite_status open_file(gpuwrite_context* context) {
    gpuwrite_file_options options = gpuwrite_default_file_options();
    size_t length;
    const char* path = bytes(&length);
    options.no_sync = 1;
    options.no_statistics = number();
    options.io = number();
    return gpuwrite_open(context, path, GPUWRITE_APPEND, &options, &file);
}

static gpuwrite_status define(void) {
    gpuwrite_dataset_options options = gpuwrite_default_dataset_options();
    int64_t shape[GPUWRITE_MAX_DIMS];
    size_t length;
    const int index = number(), kind = number(), dtype = number(), ndim = numbers(shape);
    const char* name = bytes(&length);
    numbers(options.chunks);
    options.fill_value = bytes(&length);
    options.codec = number();
    options.keep_bits = number();
    take(&options.abs_error, sizeof options.abs_error);
    take(&options.rel_error, sizeof options.rel_error);
    options.predictor = number();
    for (int axis = 0, named = number(); axis < named; axis++) options.dims[axis] = bytes(&length);
    REQUIRE(index < MOST);
    return gpuwrite_define(file, name, (gpuwrite_kind)kind, (gpuwrite_dtype)dtype, ndim, shape, 0, NULL,
                           &options, &datasets[index]);
}

/* A dtype of 0 means that the attribute is text. */
static gpuwrite_status set_attribute(void) {
    size_t length;
    const char *object = bytes(&length), *name = bytes(&length), *value = bytes(&length);
    const int dtype = number(), count = number();
    return dtype ? gpuwrite_set_attribute(file, object, name, (gpuwrite_dtype)dtype, count, value)
                 : gpuwrite_set_text(file, object, name, value);
}

static gpuwrite_status write_batch(void) {
    static gpuwrite_dataset* targets[MOST];
    static const void* data[MOST];
    static gpuwrite_block blocks[MOST];
    const int is_async = number(), count = number();
    REQUIRE(count <= MOST);
    for (int i = 0; i < count; i++) {
        size_t length;
        targets[i] = datasets[number()];
        blocks[i] = gpuwrite_default_block();
        blocks[i].ndim = numbers(blocks[i].offset);
        numbers(blocks[i].shape);
        const char* array = bytes(&length);
        data[i] = placed(array, length);
    }
    return is_async ? gpuwrite_write_batch_async(file, count, targets, data, blocks, NULL)
                    : gpuwrite_write_batch(file, count, targets, data, blocks, NULL);
}

int main(void) {
    start_mpi();
    gpuwrite_context* context = start_gpuwrite(MPI_COMM_WORLD);
    open_script();
    for (int call; (call = number()) != STOP;) {
        const gpuwrite_status status = call == OPEN         ? open_file(context)
                                       : call == DEFINE     ? define()
                                       : call == ATTRIBUTE  ? set_attribute()
                                       : call == WRITE      ? write_batch()
                                       : call == BEGIN_STEP ? gpuwrite_begin_step(file, number())
                                       : call == END_STEP   ? gpuwrite_end_step(file)
                                       : call == RESUME     ? gpuwrite_resume_at_step(file, number())
                                                            : gpuwrite_close(file);
        if (agreed(status) != GPUWRITE_OK && rank == 0) printf("%d %s\n", (int)status, gpuwrite_message());
    }
    OK(gpuwrite_finalize(context));
    return MPI_Finalize();
}
