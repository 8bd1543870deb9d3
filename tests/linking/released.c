/* A program of version 0.1.0, built against that version's header. */
#include "harness.h"

/* Each struct has ones behind it, where a later version has more fields. */
#define FOLLOWED(type, name, defaults) \
    struct {                           \
        type value;                    \
        unsigned char after[256];      \
    } name;                            \
    memset(&name, 0xff, sizeof name);  \
    name.value = defaults

int main(void) {
    gpuwrite_context* context;
    gpuwrite_file* file;
    gpuwrite_dataset* u;
    const float fill = -1, values[] = {9, 1.0625f, 2, 9, 9, 3, 4, 9};
    start_mpi();
    const int64_t shape[] = {2 * ranks, 3}, offset[] = {2 * rank, 1}, mine[] = {2, 2};

    FOLLOWED(gpuwrite_options, options, test_options());
    FOLLOWED(gpuwrite_file_options, storing, gpuwrite_default_file_options());
    FOLLOWED(gpuwrite_dataset_options, defining, gpuwrite_default_dataset_options());
    FOLLOWED(gpuwrite_block, slab, gpuwrite_slab(2, offset, mine, 0));
    FOLLOWED(gpuwrite_state, state, gpuwrite_default_state());
    REQUIRE(sizeof defining.value == 104);
    options.value.memory = 1 << 28;
    storing.value.io = GPUWRITE_IO_MPI;
    storing.value.no_sync = storing.value.no_statistics = 1;
    defining.value.chunks[0] = 2, defining.value.chunks[1] = 3;
    defining.value.fill_value = &fill;
    defining.value.codec = GPUWRITE_CODEC_NONE;
    defining.value.keep_bits = 2;
    slab.value.dtype = GPUWRITE_FLOAT32;
    slab.value.ghosts_before[1] = slab.value.ghosts_after[1] = 1;

    OK(gpuwrite_init(MPI_COMM_WORLD, &options.value, &context));
    OK(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, &storing.value, &file));
    OK(gpuwrite_define(file, "u", GPUWRITE_STEPS, GPUWRITE_FLOAT32, 2, shape, 1, &slab.value, &defining.value,
                       &u));
    OK(gpuwrite_begin_step(file, 0.5));
    OK(gpuwrite_write(u, values, &slab.value, NULL));
    OK(gpuwrite_end_step(file));
    OK(gpuwrite_poll(file, &state.value));
    REQUIRE(state.value.steps == 1 && state.value.time == 0.5);
    for (size_t i = 0; i < sizeof state.after; i++) REQUIRE(state.after[i] == 0xff);
    OK(gpuwrite_finalize(context));
    return MPI_Finalize();
}
