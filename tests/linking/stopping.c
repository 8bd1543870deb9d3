/* Programs that give up a file, or whose ranks stop at different points. The second argument is the output's
 * name, and the third is the rank that behaves differently from the others. */
#include "harness.h"

static const char* path;
static int strays;
static gpuwrite_context* context;
static gpuwrite_file* file;

static void start(gpuwrite_mode mode) {
    context = start_gpuwrite(MPI_COMM_WORLD);
    OK(gpuwrite_open(context, path, mode, NULL, &file));
}

static void add_steps(int count) {
    for (int step = 0; step < count; step++) {
        OK(gpuwrite_begin_step(file, step));
        OK(gpuwrite_end_step(file));
    }
}

static void be_refused(void) {
    REQUIRE(agreed(gpuwrite_resume_at_step(file, strays ? -1 : 0)) == GPUWRITE_ERROR_INVALID);
}

static void parted(gpuwrite_status status) {
    REQUIRE(status == GPUWRITE_ERROR_COMMUNICATION);
    REQUIRE(strstr(gpuwrite_message(), "all must make the same calls in the same order") != NULL);
}

static void old(void) {
    start(GPUWRITE_CREATE);
    write_ramp(file, MPI_COMM_WORLD, "old", 0);
    OK(gpuwrite_finalize(context));
}

static void start_to_replace(void) {
    start(GPUWRITE_OVERWRITE);
    write_ramp(file, MPI_COMM_WORLD, "new", 7);
}

static void discard(void) {
    start_to_replace();
    OK(gpuwrite_discard(file));
    OK(gpuwrite_discard(NULL));
    OK(gpuwrite_finalize(context));
}

static void finalize_after_a_refusal(void) {
    start_to_replace();
    be_refused();
    REQUIRE(agreed(gpuwrite_finalize(context)) == GPUWRITE_ERROR_INVALID);
    REQUIRE(strstr(gpuwrite_message(), "what was not committed is given up") != NULL);
}

static void close_within_the_first_step(void) {
    start_to_replace();
    OK(gpuwrite_begin_step(file, 0));
    REQUIRE(agreed(gpuwrite_close(file)) == GPUWRITE_ERROR_INVALID);
    OK(gpuwrite_finalize(context));
}

static void one_rank_discards(void) {
    start_to_replace();
    parted(strays ? gpuwrite_discard(file) : gpuwrite_close(file));
    OK(gpuwrite_finalize(context));
}

/* The ranks make different calls on one file, and then all finalize with the other file open. */
static void finalize_after_parting(void) {
    gpuwrite_file* other;
    context = start_gpuwrite(MPI_COMM_WORLD);
    OK(gpuwrite_open(context, "other.h5", GPUWRITE_CREATE, NULL, &other));
    OK(gpuwrite_open(context, path, GPUWRITE_OVERWRITE, NULL, &file));
    write_ramp(file, MPI_COMM_WORLD, "new", 7);
    if (!strays) parted(gpuwrite_flush(other));
    parted(gpuwrite_finalize(context));
}

static void close_after_a_refusal(void) {
    start_to_replace();
    be_refused();
    OK(gpuwrite_close(file));
    OK(gpuwrite_finalize(context));
}

static void finalize_after_a_refusal_and_a_flush(void) {
    start_to_replace();
    be_refused();
    OK(gpuwrite_flush(file));
    OK(gpuwrite_finalize(context));
}

/* Each scenario that starts with this leaves two steps, and gives up the dataset "new" that follows them. */
static void start_to_append(void) {
    start(GPUWRITE_APPEND);
    add_steps(2);
    write_ramp(file, MPI_COMM_WORLD, "new", 7);
}

static void discard_after_steps(void) {
    start_to_append();
    OK(gpuwrite_discard(file));
    OK(gpuwrite_finalize(context));
}

static void one_rank_closes_early(void) {
    start_to_append();
    if (strays) {
        parted(gpuwrite_close(file));
    } else {
        parted(gpuwrite_begin_step(file, 2));
        parted(gpuwrite_flush(file));
        parted(gpuwrite_close(file));
    }
    OK(gpuwrite_finalize(context));
}

static void one_rank_closes_in_the_background(void) {
    start_to_append();
    parted(strays ? gpuwrite_close_async(file) : gpuwrite_close(file));
    OK(gpuwrite_finalize(context));
}

static void one_rank_finalizes_early(void) {
    start_to_append();
    if (!strays) {
        gpuwrite_file* other;
        parted(gpuwrite_begin_step(file, 2));
        parted(gpuwrite_open(context, "other.h5", GPUWRITE_CREATE, NULL, &other));
        parted(gpuwrite_open(context, "other.h5", GPUWRITE_CREATE, NULL, &other));
        parted(gpuwrite_wait_closing(context));
    }
    parted(gpuwrite_finalize(context));
}

/* The file that no rank has closed stays usable. */
static void one_rank_closes_another_file(void) {
    gpuwrite_file* other;
    start_to_append();
    OK(gpuwrite_open(context, "other.h5", GPUWRITE_CREATE, NULL, &other));
    parted(strays ? gpuwrite_close(file) : gpuwrite_flush(other));
    if (!strays) parted(gpuwrite_close(file));
    OK(gpuwrite_flush(other));
    OK(gpuwrite_close(other));
    if (rank == 0) REQUIRE(remove("other.h5") == 0);
    OK(gpuwrite_finalize(context));
}

int main(int argc, char** argv) {
    start_mpi();
    REQUIRE(argc == 4);
    path = argv[2];
    strays = rank == atoi(argv[3]);
    SCENARIO(old);
    SCENARIO(discard);
    SCENARIO(finalize_after_a_refusal);
    SCENARIO(close_within_the_first_step);
    SCENARIO(one_rank_discards);
    SCENARIO(finalize_after_parting);
    SCENARIO(close_after_a_refusal);
    SCENARIO(finalize_after_a_refusal_and_a_flush);
    SCENARIO(discard_after_steps);
    SCENARIO(one_rank_closes_early);
    SCENARIO(one_rank_closes_in_the_background);
    SCENARIO(one_rank_finalizes_early);
    SCENARIO(one_rank_closes_another_file);
    return 2;
}
