/* Scenarios in which gpuwrite is a guest in someone else's program. */
#include "harness.h"

#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* ---- MPI's profiling interface shows who calls it -------------------------------------------- */

static pthread_t main_thread;
static int mpi_calls, live_duplicates;

#define WATCH(name, parameters, arguments, change)           \
    int MPI_##name parameters {                              \
        REQUIRE(pthread_equal(pthread_self(), main_thread)); \
        mpi_calls++, live_duplicates += change;              \
        return PMPI_##name arguments;                        \
    }
WATCH(Comm_dup, (MPI_Comm comm, MPI_Comm* copy), (comm, copy), 1)
WATCH(Comm_free, (MPI_Comm * comm), (comm), -1)
WATCH(Barrier, (MPI_Comm comm), (comm), 0)
WATCH(Bcast, (void* data, int n, MPI_Datatype type, int root, MPI_Comm comm), (data, n, type, root, comm), 0)
WATCH(Allreduce, (const void* from, void* to, int n, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
      (from, to, n, type, op, comm), 0)
WATCH(Scan, (const void* from, void* to, int n, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
      (from, to, n, type, op, comm), 0)
WATCH(Gather,
      (const void* from, int n, MPI_Datatype type, void* to, int m, MPI_Datatype as, int root, MPI_Comm comm),
      (from, n, type, to, m, as, root, comm), 0)
WATCH(Isend,
      (const void* data, int n, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request* request),
      (data, n, type, to, tag, comm, request), 0)

static void write_file(gpuwrite_context* context, MPI_Comm comm, const char* path, int32_t base) {
    gpuwrite_file* file;
    OK(gpuwrite_open(context, path, GPUWRITE_CREATE, NULL, &file));
    write_ramp(file, comm, "ramp", base);
    OK(gpuwrite_close(file));
}

static void plain(void) {
    gpuwrite_context* context;
    OK(gpuwrite_init(MPI_COMM_WORLD, NULL, &context));
    write_file(context, MPI_COMM_WORLD, "out.h5", 0);
    OK(gpuwrite_finalize(context));
}

/* Odd and even ranks each write a file, at the same time. */
static void halves(void) {
    MPI_Comm half;
    MPI_Request pending;
    int finalized, arrived, inbox, size;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    /* This receive would take any message that gpuwrite sent on the caller's own communicator. */
    MPI_Irecv(&inbox, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &pending);

    gpuwrite_context* context = start_gpuwrite(half);
    REQUIRE(live_duplicates > 0);
    mpi_calls = 0;
    write_file(context, half, rank % 2 ? "odd.h5" : "even.h5", rank % 2);
    REQUIRE(mpi_calls > 0);
    OK(gpuwrite_finalize(context));

    REQUIRE(live_duplicates <= 0);
    MPI_Finalized(&finalized);
    MPI_Test(&pending, &arrived, MPI_STATUS_IGNORE);
    REQUIRE(!finalized && !arrived);
    MPI_Cancel(&pending);
    MPI_Wait(&pending, MPI_STATUS_IGNORE);
    REQUIRE(MPI_Comm_size(half, &size) == MPI_SUCCESS && MPI_Barrier(half) == MPI_SUCCESS);
    MPI_Comm_free(&half);
}

static void freed_communicator(void) {
    MPI_Comm mine;
    MPI_Comm_dup(MPI_COMM_WORLD, &mine);
    gpuwrite_context* context = start_gpuwrite(mine);
    MPI_Comm_free(&mine);
    write_file(context, MPI_COMM_WORLD, "out.h5", 0);
    OK(gpuwrite_finalize(context));
}

static void* flush_from_thread(void* file) {
    REQUIRE(gpuwrite_flush(file) == GPUWRITE_ERROR_COMMUNICATION);
    return NULL;
}

static void other_thread(void) {
    pthread_t thread;
    gpuwrite_file* file;
    gpuwrite_context* context = start_gpuwrite(MPI_COMM_WORLD);
    OK(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, NULL, &file));
    REQUIRE(pthread_create(&thread, NULL, flush_from_thread, file) == 0 && pthread_join(thread, NULL) == 0);
    REQUIRE(*gpuwrite_message() == 0);
    gpuwrite_finalize(context);
}

static void null_communicator(void) {
    gpuwrite_context* context;
    REQUIRE(gpuwrite_init(MPI_COMM_NULL, NULL, &context) != GPUWRITE_OK);
    plain();
}

/* ---- The process ----------------------------------------------------------------------------- */

static void own_handler(int number) { (void)number; }

static void signals(void) {
    gpuwrite_context* context;
    gpuwrite_options options = test_options();
    signal(SIGUSR1, own_handler);
    OK(gpuwrite_init(MPI_COMM_WORLD, &options, &context));
    REQUIRE(signal(SIGUSR1, own_handler) == own_handler);
    OK(gpuwrite_finalize(context));
}

/* The device that the caller has chosen is not the one that the rank would be given. */
static void chosen_device(void) {
    gpuwrite_context* context;
    const gpuwrite_options options = test_options();
    use_device(ranks - 1 - rank);
    const void* chosen = current_context();
    OK(gpuwrite_init(MPI_COMM_WORLD, &options, &context));
    printf("%d %s\n", rank, gpuwrite_device_name(context));
    REQUIRE(current_context() == chosen);
    write_file(context, MPI_COMM_WORLD, "out.h5", 0);
    REQUIRE(current_context() == chosen);
    OK(gpuwrite_finalize(context));
    REQUIRE(current_context() == chosen);
}

static void count_message(gpuwrite_log_level level, const char* message, void* counts) {
    REQUIRE(level >= GPUWRITE_LOG_ERROR && level <= GPUWRITE_LOG_DEBUG && *message != 0);
    ((int*)counts)[level > GPUWRITE_LOG_WARNING]++;
}

static int chatter(gpuwrite_log_function function, gpuwrite_log_level level) {
    static int counts[2];
    counts[1] = 0;
    gpuwrite_set_log(function, level, counts);
    unlink("out.h5");
    plain();
    return counts[1];
}

static void logging(void) {
    REQUIRE(chatter(count_message, GPUWRITE_LOG_DEBUG) > 0);
    REQUIRE(chatter(count_message, GPUWRITE_LOG_WARNING) == 0);
    REQUIRE(chatter(count_message, GPUWRITE_LOG_DEBUG) > 0);
    REQUIRE(chatter(NULL, GPUWRITE_LOG_DEBUG) == 0);
}

static void failures(void) {
    gpuwrite_file* file;
    plain();
    gpuwrite_context* context = start_gpuwrite(MPI_COMM_WORLD);
    REQUIRE(agreed(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, NULL, &file)) == GPUWRITE_ERROR_EXISTS);
    REQUIRE(agreed(gpuwrite_open(context, "no/out.h5", GPUWRITE_CREATE, NULL, &file)) == GPUWRITE_ERROR_IO);
    REQUIRE(agreed(gpuwrite_open(context, "text", GPUWRITE_APPEND, NULL, &file)) != GPUWRITE_OK);
    OK(gpuwrite_finalize(context));
}

/* ---- Programs built with another version of the header --------------------------------------- */

/* Returns a copy that ends where readable memory does, with the given size in its first field. */
static void* sized(const void* value, size_t bytes, size_t size) {
    const size_t page = sysconf(_SC_PAGESIZE);
    char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(mprotect(pages + page, page, PROT_NONE) == 0);
    memcpy(pages + page - size, value, bytes < size ? bytes : size);
    return memcpy(pages + page - size, &size, sizeof size);
}

static void write_with_sizes(size_t options_size, size_t file_size, size_t dataset_size, size_t block_size,
                             size_t state_size) {
    gpuwrite_context* context;
    gpuwrite_file* file;
    gpuwrite_dataset* dataset;
    const int32_t values[] = {0, 1, 2, 3, 4, 5};
    const int64_t whole = 6, half = 3;
    const gpuwrite_options options = gpuwrite_default_options();
    const gpuwrite_file_options file_options = gpuwrite_default_file_options();
    const gpuwrite_state state = gpuwrite_default_state();
    gpuwrite_dataset_options dataset_options = gpuwrite_default_dataset_options();
    dataset_options.chunks[0] = 2;

    /* In an array of blocks, the stride is the size of the caller's struct. */
    char* blocks = sized(&whole, 0, 2 * block_size);
    const void* data[] = {values, values + half};
    for (int i = 0; i < 2; i++) {
        const int64_t offset = i * half;
        const gpuwrite_block block = gpuwrite_slab(1, &offset, &half, 0);
        memcpy(blocks + i * block_size, sized(&block, sizeof block, block_size), block_size);
    }

#define SIZED(value, size) sized(&value, sizeof value, size)
    gpuwrite_state* answer = SIZED(state, state_size);
    OK(gpuwrite_init(MPI_COMM_WORLD, SIZED(options, options_size), &context));
    OK(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, SIZED(file_options, file_size), &file));
    OK(gpuwrite_define(file, "u", GPUWRITE_STEPS, GPUWRITE_INT32, 1, &whole, 2, (gpuwrite_block*)blocks,
                       SIZED(dataset_options, dataset_size), &dataset));
    OK(gpuwrite_begin_step(file, 0));
    OK(gpuwrite_write_blocks(dataset, 2, data, (gpuwrite_block*)blocks, NULL));
    OK(gpuwrite_end_step(file));
    OK(gpuwrite_poll(file, answer));
    REQUIRE(answer->size == state_size && answer->steps == 1);
    OK(gpuwrite_finalize(context));
}

static void shorter_structs(void) {
    write_with_sizes(offsetof(gpuwrite_options, memory), offsetof(gpuwrite_file_options, stripe_count),
                     offsetof(gpuwrite_dataset_options, fill_value), offsetof(gpuwrite_block, strides),
                     offsetof(gpuwrite_state, committed_steps));
}

static void longer_structs(void) {
    write_with_sizes(sizeof(gpuwrite_options) + 16, sizeof(gpuwrite_file_options) + 16,
                     sizeof(gpuwrite_dataset_options) + 16, sizeof(gpuwrite_block) + 16,
                     sizeof(gpuwrite_state) + 16);

    /* A setting that this version lacks must not be ignored. */
    gpuwrite_context* context;
    const gpuwrite_options options = gpuwrite_default_options();
    char* later = SIZED(options, sizeof options + 16);
    later[sizeof options + 8] = 1;
    REQUIRE(gpuwrite_init(MPI_COMM_WORLD, (gpuwrite_options*)later, &context) == GPUWRITE_ERROR_INVALID);
}

/* ---- Settings and attributes ----------------------------------------------------------------- */

/* Prints the status and message of gpuwrite_init, which is given TEST_CONFIG. */
static void configured(void) {
    gpuwrite_context* context;
    gpuwrite_options options = test_options();
    options.config = getenv("TEST_CONFIG");
    const gpuwrite_status status = agreed(gpuwrite_init(MPI_COMM_WORLD, &options, &context));
    if (rank == 0) printf("%d %s\n", (int)status, gpuwrite_message());
    if (status != GPUWRITE_OK) return;
    write_file(context, MPI_COMM_WORLD, "out.h5", 0);
    OK(gpuwrite_finalize(context));
}

static void collective_io(void) {
    gpuwrite_file* file;
    gpuwrite_file_options options = gpuwrite_default_file_options();
    options.io = GPUWRITE_IO_MPI;
    gpuwrite_context* context = start_gpuwrite(MPI_COMM_WORLD);
    OK(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, &options, &file));
    write_ramp(file, MPI_COMM_WORLD, "ramp", 0);
    OK(gpuwrite_close(file));
    OK(gpuwrite_finalize(context));
}

static void attributes(void) {
    gpuwrite_file* file;
    const double spacing[] = {0.5, 0.25};
    const uint64_t seed = UINT64_MAX;
    gpuwrite_context* context = start_gpuwrite(MPI_COMM_WORLD);
    OK(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, NULL, &file));
    write_ramp(file, MPI_COMM_WORLD, "fields/ramp", 0);
    OK(gpuwrite_set_attribute(file, "/", "seed", GPUWRITE_UINT64, GPUWRITE_SCALAR, &seed));
    OK(gpuwrite_set_attribute(file, "fields", "spacing", GPUWRITE_FLOAT64, 2, spacing));
    OK(gpuwrite_set_attribute(file, "mesh/fine", "spacing", GPUWRITE_FLOAT64, 1, spacing));
    OK(gpuwrite_set_text(file, "fields/ramp", "units", "m"));
    OK(gpuwrite_set_text(file, "fields/ramp", "units", "\xc2\xb5m"));
    OK(gpuwrite_close(file));
    OK(gpuwrite_finalize(context));
}

/* ---- One file for each checkpoint ------------------------------------------------------------ */

static void checkpoints(void) {
    gpuwrite_file* file;
    char path[32];
    int64_t remaining = 1;
    gpuwrite_context* context = start_gpuwrite(MPI_COMM_WORLD);
    for (int i = 0; i < 6; i++) {
        snprintf(path, sizeof path, "%d.h5", i);
        OK(gpuwrite_open(context, path, GPUWRITE_CREATE, NULL, &file));
        write_ramp(file, MPI_COMM_WORLD, "ramp", i);
        OK(gpuwrite_close_async(file));
        if (i == 1)
            while (remaining > 0) OK(gpuwrite_poll_closing(context, &remaining));
        if (i == 3) OK(gpuwrite_wait_closing(context));
        if (i == 1 || i == 3) REQUIRE(access(path, R_OK) == 0);
    }
    OK(gpuwrite_finalize(context));
}

/* The last rank is not allowed to write any byte, which it finds out only in the background. */
static void failing_close(void) {
    gpuwrite_file* file;
    const struct rlimit nothing = {0, RLIM_INFINITY};
    gpuwrite_context* context = start_gpuwrite(MPI_COMM_WORLD);
    OK(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, NULL, &file));
    signal(SIGXFSZ, SIG_IGN);
    if (rank == ranks - 1) REQUIRE(setrlimit(RLIMIT_FSIZE, &nothing) == 0);
    write_ramp(file, MPI_COMM_WORLD, "ramp", 0);
    gpuwrite_status status = agreed(gpuwrite_close_async(file));
    if (status == GPUWRITE_OK) status = agreed(gpuwrite_wait_closing(context));
    REQUIRE(status == GPUWRITE_ERROR_IO);
    if (rank == 0) puts(gpuwrite_message());
    OK(gpuwrite_finalize(context));
}

/* Sets the modes of a code that is built with -ffpe-trap, or of one that does interval arithmetic. */
static void floating_point_modes(void) {
    const double values[2] = {-1e308, 1e308};
    const int64_t shape[1] = {2};
    const gpuwrite_block block = gpuwrite_slab(1, NULL, shape, 0);
    gpuwrite_file* file;
    gpuwrite_dataset* dataset;
    fesetround(FE_UPWARD);
    feenableexcept(FE_OVERFLOW | FE_INVALID);
    gpuwrite_context* context = start_gpuwrite(MPI_COMM_WORLD);
    OK(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, NULL, &file));
    OK(gpuwrite_define(file, "x", GPUWRITE_FIXED, GPUWRITE_FLOAT64, 1, shape, 0, NULL, NULL, &dataset));
    OK(gpuwrite_write(dataset, values, &block, NULL));
    OK(gpuwrite_finalize(context));
    REQUIRE(fegetround() == FE_UPWARD);
    fesetenv(FE_DFL_ENV);
}

int main(int argc, char** argv) {
    gpuwrite_context* context;
    main_thread = pthread_self();
    if (argc > 1 && strcmp(argv[1], "without_mpi") == 0) {
        REQUIRE(gpuwrite_init(MPI_COMM_WORLD, NULL, &context) == GPUWRITE_ERROR_COMMUNICATION);
        start_mpi();
        context = start_gpuwrite(MPI_COMM_WORLD);
        MPI_Finalize();
        REQUIRE(gpuwrite_finalize(context) == GPUWRITE_ERROR_COMMUNICATION);
        return 0;
    }
    start_mpi();
    SCENARIO(plain);
    SCENARIO(halves);
    SCENARIO(freed_communicator);
    SCENARIO(other_thread);
    SCENARIO(null_communicator);
    SCENARIO(signals);
    SCENARIO(chosen_device);
    SCENARIO(logging);
    SCENARIO(failures);
    SCENARIO(shorter_structs);
    SCENARIO(longer_structs);
    SCENARIO(configured);
    SCENARIO(collective_io);
    SCENARIO(attributes);
    SCENARIO(checkpoints);
    SCENARIO(failing_close);
    SCENARIO(floating_point_modes);
    return 2;
}
