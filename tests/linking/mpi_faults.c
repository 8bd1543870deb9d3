/* Makes one MPI call fail as it does under MPI_ERRORS_RETURN: with a return code, and with nothing done.
 * The argument names the function, whose first call in a write fails on both of two ranks. */
#include "harness.h"

static const char *failing = "";

static int fails(const char *function) {
    if (strcmp(function, failing) != 0) return 0;
    failing = "";
    return 1;
}

#define FAILING(name, parameters, arguments) \
    int name parameters { return fails(#name) ? MPI_ERR_OTHER : P##name arguments; }

typedef MPI_Datatype type;

FAILING(MPI_Comm_dup, (MPI_Comm a, MPI_Comm *b), (a, b))
FAILING(MPI_Allreduce, (const void *a, void *b, int c, type d, MPI_Op e, MPI_Comm f), (a, b, c, d, e, f))
FAILING(MPI_Gather, (const void *a, int b, type c, void *d, int e, type f, int g, MPI_Comm h),
        (a, b, c, d, e, f, g, h))
FAILING(MPI_Gatherv,
        (const void *a, int b, type c, void *d, const int *e, const int *f, type g, int h, MPI_Comm i),
        (a, b, c, d, e, f, g, h, i))
FAILING(MPI_Scatter, (const void *a, int b, type c, void *d, int e, type f, int g, MPI_Comm h),
        (a, b, c, d, e, f, g, h))
FAILING(MPI_Alltoall, (const void *a, int b, type c, void *d, int e, type f, MPI_Comm g), (a, b, c, d, e, f, g))
FAILING(MPI_Isend, (const void *a, int b, type c, int d, int e, MPI_Comm f, MPI_Request *g), (a, b, c, d, e, f, g))
FAILING(MPI_Recv, (void *a, int b, type c, int d, int e, MPI_Comm f, MPI_Status *g), (a, b, c, d, e, f, g))
FAILING(MPI_Wait, (MPI_Request * a, MPI_Status *b), (a, b))

static void require_failure(gpuwrite_status status, const char *function) {
    REQUIRE(status == GPUWRITE_ERROR_COMMUNICATION);
    REQUIRE(strstr(gpuwrite_message(), function) != NULL);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    start_mpi();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    gpuwrite_context *context;
    failing = "MPI_Comm_dup";
    require_failure(gpuwrite_init(MPI_COMM_WORLD, NULL, &context), "MPI_Comm_dup");
    context = start_gpuwrite(MPI_COMM_WORLD);

    /* Each rank has most of one chunk, and sends the other rank one element of the other chunk. */
    const int64_t total = 8, one = 1, three = 3, own = 4 * rank, foreign = 7 - 4 * rank;
    const gpuwrite_block blocks[] = {gpuwrite_slab(1, &own, &three, 0), gpuwrite_slab(1, &foreign, &one, 0)};
    const int32_t values[] = {1, 2, 3};
    const void *const data[] = {values, values};
    gpuwrite_dataset_options options = gpuwrite_default_dataset_options();
    options.chunks[0] = 4;
    gpuwrite_file *file;
    gpuwrite_dataset *x;
    OK(gpuwrite_open(context, "out.h5", GPUWRITE_OVERWRITE, NULL, &file));
    OK(gpuwrite_define(file, "x", GPUWRITE_FIXED, GPUWRITE_INT32, 1, &total, 2, blocks, &options, &x));
    failing = argv[1];
    require_failure(gpuwrite_write_blocks(x, 2, data, blocks, NULL), argv[1]);
    require_failure(gpuwrite_close(file), argv[1]);
    gpuwrite_finalize(context);
    return MPI_Finalize();
}
