/* gpuwrite's own API, from device memory. Like HDF5, it keeps no statistics and does not sync. */
#include "common.h"

#include <gpuwrite.h>

static gpuwrite_context* context;
static void* device;

static void write_file(const char* path) {
    gpuwrite_file_options how = gpuwrite_default_file_options();
    gpuwrite_dataset_options options = gpuwrite_default_dataset_options();
    how.no_sync = how.no_statistics = 1;
    for (int axis = 0; axis < 3; axis++) options.chunks[axis] = chunk[axis];
    const int64_t shape[] = {side, side, side}, start[] = {rank * planes, 0, 0},
                  count[] = {planes, side, side};
    const gpuwrite_block own = gpuwrite_slab(3, start, count, 0);
    gpuwrite_file* file;
    gpuwrite_dataset* u;
    REQUIRE(!gpuwrite_open(context, path, GPUWRITE_CREATE, &how, &file));
    REQUIRE(!gpuwrite_define(file, "u", GPUWRITE_FIXED, GPUWRITE_FLOAT32, 3, shape, 1, &own, &options, &u));
    REQUIRE(!gpuwrite_write(u, device, &own, NULL));
    REQUIRE(!gpuwrite_close(file));
}

int main(int argc, char** argv) {
    REQUIRE(argc == 4);
    load(argv[1]);
    device = on_device();
    REQUIRE(!gpuwrite_init(MPI_COMM_WORLD, NULL, &context));
    time_writes(write_file, argv[2], argv[3]);
    REQUIRE(!gpuwrite_finalize(context));
    return MPI_Finalize();
}
