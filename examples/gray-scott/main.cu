// A CUDA + MPI solver that writes compressed steps straight from its device arrays, ghost cells and
// all, and restarts from them. Every call of gpuwrite is in this file.
// Build it with CMake, or:
//
//     nvcc -O3 -arch=native -ccbin mpicxx main.cu $(pkg-config --cflags --libs gpuwrite) -o gray-scott
//     mpirun -n 4 ./gray-scott --size 256
//     mpirun -n 3 ./gray-scott --size 256 --iterations 2000 --append
//     mpirun -n 4 ./gray-scott --size 256 --rel-error 1e-3 --predictor --output small.h5
#include <gpuwrite.h>

#include <cstdlib>

#include "settings.h"
#include "solver.cuh"
#include "stopwatch.cuh"

namespace {

bool prints;

// All ranks get the same status, so they can stop together.
void check(gpuwrite_status status) {
    if (status == GPUWRITE_OK) return;
    if (prints) fprintf(stderr, "gray-scott: %s\n", gpuwrite_message());
    MPI_Finalize();
    exit(1);
}

double time_when_idle(const Solver& solver) {
    ::check(cudaStreamSynchronize(solver.stream));
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Wtime();
}

void run_without_output(const Settings& settings, Solver& solver) {
    const double start = time_when_idle(solver);
    for (int64_t iteration = 0; iteration < settings.iterations; iteration++) solver.advance();
    const double end = time_when_idle(solver);
    if (prints) printf("run time: %.3f s\n", end - start);
}

gpuwrite_dataset* define(gpuwrite_file* file, const char* name, const Settings& settings,
                         const gpuwrite_block& slab) {
    gpuwrite_dataset* dataset;
    gpuwrite_dataset_options options = gpuwrite_default_dataset_options();
    options.rel_error = settings.rel_error;
    options.predictor = settings.predictor;
    const char* dims[] = {"z", "y", "x"};
    for (int axis = 0; axis < 3; axis++) {
        options.dims[axis] = dims[axis];
        options.origin[axis] = 0.5;  // the first cell's centre
        options.spacing[axis] = 1;
    }
    check(gpuwrite_define(file, name, GPUWRITE_STEPS, GPUWRITE_FLOAT32, 3, settings.shape, 1, &slab, &options,
                          &dataset));
    return dataset;
}

// Each rank reads the slab that it has now, straight into its device arrays. With --rel-error, the solver
// continues from the rounded values.
void restore(gpuwrite_context* context, const char* path, int64_t step, const gpuwrite_block& slab,
             Solver& solver) {
    gpuwrite_reader* reader;
    check(gpuwrite_open_reader(context, path, GPUWRITE_COLLECTIVE, nullptr, &reader));
    check(gpuwrite_read(reader, "u", step, solver.now_dev.u, &slab, solver.stream));
    check(gpuwrite_read(reader, "v", step, solver.now_dev.v, &slab, solver.stream));
    check(gpuwrite_close_reader(reader));
}

void run(const Settings& settings, Solver& solver) {
    gpuwrite_context* context;
    gpuwrite_file* file;
    gpuwrite_state state = gpuwrite_default_state();
    gpuwrite_options options = gpuwrite_default_options();
    options.catch_signals = 1;
    const gpuwrite_mode mode = settings.append ? GPUWRITE_APPEND : GPUWRITE_OVERWRITE;
    const gpuwrite_block slab = gpuwrite_slab(3, solver.slab.offset, solver.slab.shape, 1);
    Stopwatch held(solver.stream);

    const double launched = time_when_idle(solver);
    check(gpuwrite_init(MPI_COMM_WORLD, &options, &context));
    const double start = time_when_idle(solver);
    check(gpuwrite_open(context, settings.path.c_str(), mode, nullptr, &file));
    gpuwrite_dataset* u = define(file, "u", settings, slab);
    gpuwrite_dataset* v = define(file, "v", settings, slab);

    int64_t iteration = 0;
    check(gpuwrite_poll(file, &state));
    if (state.steps > 0) {
        restore(context, settings.path.c_str(), state.steps - 1, slab, solver);
        iteration = state.time;
        if (prints) printf("restarted from iteration %" PRId64 "\n", iteration);
    }

    for (;; iteration++) {
        check(gpuwrite_poll(file, &state));
        const bool is_last = iteration >= settings.iterations || state.stop_requested;
        const bool is_new = state.steps == 0 || iteration > state.time;
        if (is_new && (is_last || iteration % settings.interval == 0)) {
            held.time([&] {
                check(gpuwrite_begin_step(file, iteration));
                check(gpuwrite_write_async(u, solver.now_dev.u, &slab, solver.stream));
                check(gpuwrite_write_async(v, solver.now_dev.v, &slab, solver.stream));
                check(gpuwrite_end_step(file));
            });
        }
        if (is_last) {
            if (prints && iteration < settings.iterations)
                printf("stopped by a signal at iteration %" PRId64 "; continue with --append\n", iteration);
            break;
        }
        solver.advance();
    }

    const double computed = time_when_idle(solver);
    check(gpuwrite_close(file));
    const double end = time_when_idle(solver);
    if (prints) {
        printf("compressed on: %s\n", gpuwrite_device_name(context));
        printf("run time: %.3f s, of which the close %.3f s; before it, gpuwrite_init %.3f s\n", end - start,
               end - computed, start - launched);
    }
    held.report(prints);
    check(gpuwrite_finalize(context));
}

}  // namespace

int main(int argc, char** argv) {
    int provided, rank;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    prints = rank == 0;

    const auto settings = parse_settings(argc, argv);
    if (settings) {
        Solver solver(MPI_COMM_WORLD, settings->shape);
        if (prints) printf("ranks: %d x %d x %d\n", solver.grid[0], solver.grid[1], solver.grid[2]);
        (settings->output ? run : run_without_output)(*settings, solver);
    } else if (prints) {
        fputs(USAGE, stderr);
    }
    MPI_Finalize();
    return settings ? 0 : 2;
}
