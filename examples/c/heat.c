/* Heat spreads along a rod that is split among the ranks. Every hundredth iteration becomes a step
 * of the file. If the file exists, the run continues from its last step, on any number of ranks.
 *
 *     mpicc heat.c $(pkg-config --cflags --libs gpuwrite) -o heat
 *     mpirun -n 4 ./heat rod.h5 200
 *     mpirun -n 3 ./heat rod.h5 300    # goes on to iteration 500 */
#include <gpuwrite.h>
#include <stdio.h>
#include <stdlib.h>

static const int64_t CELLS = 1009;

/* All ranks get the same status, so they can stop together. */
static void check(gpuwrite_status status) {
    if (status == GPUWRITE_OK) return;
    fprintf(stderr, "%s\n", gpuwrite_message());
    MPI_Finalize();
    exit(1);
}

/* t[0] and t[n + 1] are ghost cells. Beyond the rod's ends they stay 0. */
static void advance(double* t, int64_t n, int rank, int ranks) {
    const int left = rank > 0 ? rank - 1 : MPI_PROC_NULL, right = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    MPI_Sendrecv(&t[n], 1, MPI_DOUBLE, right, 0, &t[0], 1, MPI_DOUBLE, left, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Sendrecv(&t[1], 1, MPI_DOUBLE, left, 0, &t[n + 1], 1, MPI_DOUBLE, right, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    double before = t[0];
    for (int64_t i = 1; i <= n; i++) {
        const double here = t[i];
        t[i] += 0.25 * (before - 2 * here + t[i + 1]);
        before = here;
    }
}

int main(int argc, char** argv) {
    int provided, rank, ranks;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    const char* path = argc > 1 ? argv[1] : "rod.h5";
    const int64_t iterations = argc > 2 ? atoll(argv[2]) : 200;

    const int64_t offset = CELLS * rank / ranks, n = CELLS * (rank + 1) / ranks - offset;
    double* t = calloc(n + 2, sizeof *t);
    for (int64_t i = 0; i < n; i++) t[i + 1] = (offset + i) % 50 < 25 ? 100 : 0;

    gpuwrite_context* context;
    gpuwrite_file* file;
    gpuwrite_dataset* dataset;
    gpuwrite_state state = gpuwrite_default_state();
    gpuwrite_dataset_options options = gpuwrite_default_dataset_options();
    options.dims[0] = "x";
    const gpuwrite_block slab = gpuwrite_slab(1, &offset, &n, 1);
    check(gpuwrite_init(MPI_COMM_WORLD, NULL, &context));
    check(gpuwrite_open(context, path, GPUWRITE_APPEND, NULL, &file));
    check(gpuwrite_define(file, "T", GPUWRITE_STEPS, GPUWRITE_FLOAT64, 1, &CELLS, 1, &slab, &options,
                          &dataset));
    check(gpuwrite_set_text(file, "T", "units", "degC"));

    int64_t first = 0, last = iterations;
    check(gpuwrite_poll(file, &state));
    if (state.steps > 0) {
        gpuwrite_reader* reader;
        check(gpuwrite_open_reader(context, path, GPUWRITE_COLLECTIVE, NULL, &reader));
        check(gpuwrite_read(reader, "T", state.steps - 1, t, &slab, NULL));
        check(gpuwrite_close_reader(reader));
        first = (int64_t)state.time + 1;
        last = (int64_t)state.time + iterations;
    }

    for (int64_t iteration = first; iteration <= last; iteration++) {
        if (iteration > 0) advance(t, n, rank, ranks);
        if (iteration % 100 != 0) continue;
        check(gpuwrite_begin_step(file, iteration));
        check(gpuwrite_write(dataset, t, &slab, NULL));
        check(gpuwrite_end_step(file));
    }

    check(gpuwrite_close(file));
    check(gpuwrite_finalize(context));
    free(t);
    MPI_Finalize();
    return 0;
}
