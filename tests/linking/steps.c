/* Does what its arguments say, in order, to a file with a field "u" and particles "p":
 *
 *     create, append     open it             step TIME     write a step
 *     blank TIME         a step without data  begin TIME    write a step, but do not end it
 *     resume STEP        drop that step on    after TIME    drop the steps after that time
 *     flush              commit               await         poll until all steps are committed
 *     state              print the state      signal N      raise it on the last rank
 *     kill               SIGKILL              close         close, and print the status
 *
 * Where there are three ranks or more, the second has no part of "u". */
#include "harness.h"

#include <signal.h>

enum { ROWS = 37, COLUMNS = 29, MOST_PARTICLES = 700 };

static gpuwrite_file* file;
static gpuwrite_dataset *u, *p;
static gpuwrite_block slab;

static void open_file(gpuwrite_context* context, gpuwrite_mode mode) {
    const int gap = ranks >= 3, owners = ranks - gap, owner = rank - (gap && rank > 1);
    const int64_t shape[] = {ROWS, COLUMNS}, offset[] = {ROWS * owner / owners, 0}, particles[] = {0, 3};
    const int64_t mine[] = {gap && rank == 1 ? 0 : ROWS * (owner + 1) / owners - offset[0], COLUMNS};
    const double fill_value = -1;
    gpuwrite_dataset_options options = gpuwrite_default_dataset_options();
    options.fill_value = &fill_value;
    slab = gpuwrite_slab(2, offset, mine, 0);
    OK(gpuwrite_open(context, "out.h5", mode, NULL, &file));
    OK(gpuwrite_define(file, "u", GPUWRITE_STEPS, GPUWRITE_FLOAT64, 2, shape, 1, &slab, &options, &u));
    OK(gpuwrite_define(file, "p", GPUWRITE_PARTICLES, GPUWRITE_FLOAT32, 2, particles, 0, NULL, NULL, &p));
}

/* test_steps.py has the same formulas. */
static void write_step(double time) {
    static double field[ROWS * COLUMNS];
    static float particles[MOST_PARTICLES][3];
    const int64_t count[] = {(rank + (int)time) % 3 * (MOST_PARTICLES / 2 - rank), 3};
    for (int i = 0; i < slab.shape[0] * COLUMNS; i++) field[i] = 10000 * time + slab.offset[0] * COLUMNS + i;
    for (int i = 0; i < count[0]; i++) particles[i][0] = time, particles[i][1] = rank, particles[i][2] = i;
    const gpuwrite_block rows = gpuwrite_slab(2, NULL, count, 0);
    OK(gpuwrite_begin_step(file, time));
    OK(gpuwrite_write_async(u, placed(field, sizeof field), &slab, NULL));
    OK(gpuwrite_write(p, placed(particles, sizeof particles), &rows, NULL));
}

static gpuwrite_state state(void) {
    gpuwrite_state mine = gpuwrite_default_state(), first;
    OK(gpuwrite_poll(file, &mine));
    first = mine;
    MPI_Bcast(&first, sizeof first, MPI_BYTE, 0, MPI_COMM_WORLD);
    REQUIRE(memcmp(&mine, &first, sizeof mine) == 0);
    return mine;
}

int main(int argc, char** argv) {
    gpuwrite_context* context;
    gpuwrite_options options = test_options();
    options.catch_signals = 1;
    start_mpi();
    if (on_device()) use_device(0);
    OK(gpuwrite_init(MPI_COMM_WORLD, &options, &context));

#define IS(word) (strcmp(argv[i], word) == 0)
    for (int i = 1; i < argc; i++) {
        if (IS("create") || IS("append")) {
            open_file(context, IS("create") ? GPUWRITE_CREATE : GPUWRITE_APPEND);
        } else if (IS("step")) {
            write_step(atof(argv[++i]));
            OK(gpuwrite_end_step(file));
        } else if (IS("blank")) {
            OK(gpuwrite_begin_step(file, atof(argv[++i])));
            OK(gpuwrite_end_step(file));
        } else if (IS("begin")) {
            write_step(atof(argv[++i]));
        } else if (IS("resume")) {
            OK(gpuwrite_resume_at_step(file, atoi(argv[++i])));
        } else if (IS("after")) {
            OK(gpuwrite_resume_after_time(file, atof(argv[++i])));
        } else if (IS("flush")) {
            OK(gpuwrite_flush(file));
        } else if (IS("await")) {
            gpuwrite_state now = state();
            while (now.committed_steps < now.steps) now = state();
        } else if (IS("state")) {
            const gpuwrite_state now = state();
            if (rank == 0)
                printf("steps %" PRId64 " committed %" PRId64 " time %g stop %" PRId64 "\n", now.steps,
                       now.committed_steps, now.time, now.stop_requested);
        } else if (IS("signal")) {
            const int number = atoi(argv[++i]);
            if (rank == ranks - 1) raise(number);
        } else if (IS("kill")) {
            MPI_Barrier(MPI_COMM_WORLD);
            raise(SIGKILL);
        } else {
            REQUIRE(IS("close"));
            const gpuwrite_status status = agreed(gpuwrite_close(file));
            if (rank == 0) printf("closed %d\n", (int)status);
        }
        fflush(stdout);
    }
    OK(gpuwrite_finalize(context));
    return MPI_Finalize();
}
