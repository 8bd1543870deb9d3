/* Writes /x in out.h5, whose element i gets value(i, turn), in slabs that cut its chunks.
 *
 *     slabs SCENARIO [serial]
 *
 * Every scenario leaves the values of turn 3. */
#include <signal.h>
#include <sys/resource.h>

#include "harness.h"

enum { SLAB = 100003, LAST_TURN = 3 };

static hid_t file, dataset, transfer = H5P_DEFAULT, slab_space;
static uint32_t slab[SLAB];

/* The values hardly compress. */
static uint32_t value(size_t position, int turn) {
    return (uint32_t)(position * position + turn) * 2654435761u;
}

static hid_t selection_of(int owner) {
    const hid_t space = OK(H5Dget_space(dataset));
    OK(H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){owner * SLAB}, NULL, (hsize_t[]){SLAB}, NULL));
    return space;
}

static void compute(int owner, int turn) {
    for (size_t i = 0; i < SLAB; i++) slab[i] = value(owner * SLAB + i, turn);
}

static herr_t write_from(const void* buffer, int owner) {
    return H5Dwrite(dataset, H5T_NATIVE_UINT32, slab_space, selection_of(owner), transfer, buffer);
}

static herr_t write_slab(int owner, int turn) {
    compute(owner, turn);
    return write_from(placed(nearest(DEVICE), slab, sizeof slab), owner);
}

static void read_into(void* buffer, int owner) {
    OK(H5Dread(dataset, H5T_NATIVE_UINT32, slab_space, selection_of(owner), H5P_DEFAULT, buffer));
}

static void require_values(int owner, int turn) {
    for (size_t i = 0; i < SLAB; i++) REQUIRE(slab[i] == value(owner * SLAB + i, turn));
}

static void once(void) { OK(write_slab(rank, LAST_TURN)); }

/* A file system whose hosts cache, such as NFS, shows them each other's bytes only after a close and an open.
 */
static void reopen(void) {
    OK(H5Dclose(dataset));
    OK(H5Fclose(file));
    MPI_Barrier(MPI_COMM_WORLD);
    file = OK(H5Fopen("out.h5", H5F_ACC_RDWR, parallel_access()));
    dataset = OK(H5Dopen2(file, "x", H5P_DEFAULT));
}

/* In each turn another rank has each slab. Only even slabs and then only odd ones are written, so chunks that
 * one rank has stored are completed by another. After a flush, every rank reads all slabs. */
static void rotating(bool reopens) {
    for (int turn = 0; turn <= LAST_TURN; turn++) {
        const int owner = (rank + turn) % ranks;
        const hid_t nothing = OK(H5Dget_space(dataset));
        OK(H5Sselect_none(nothing));
        for (int parity = 0; parity < 2; parity++) {
            if (owner % 2 == parity) OK(write_slab(owner, turn));
            else OK(H5Dwrite(dataset, H5T_NATIVE_UINT32, nothing, nothing, transfer, slab));
        }
        if (reopens) reopen();
        OK(H5Fflush(file, H5F_SCOPE_GLOBAL));
        MPI_Barrier(MPI_COMM_WORLD);
        for (int other = 0; other < ranks; other++) {
            read_into(slab, other);
            require_values(other, turn);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static herr_t print_entry(unsigned depth, const H5E_error2_t* entry, void* unused) {
    (void)depth, (void)unused;
    return printf("rank %d: %s\n", rank, entry->desc) < 0;
}

/* Only the last rank finds the disk full. Each rank prints its error stack, and the write is then repeated.
 */
static void full_disk(void) {
    struct rlimit usual;
    REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    signal(SIGXFSZ, SIG_IGN);
    OK(H5Eset_auto2(H5E_DEFAULT, NULL, NULL));
    compute(rank, 0);
    void* buffer = placed(nearest(DEVICE), slab, sizeof slab);
    if (rank == ranks - 1) REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 16, usual.rlim_max}) == 0);
    REQUIRE(write_from(buffer, rank) < 0);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);
    OK(H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, print_entry, NULL));
    once();
}

static void pause_briefly(void* unused) { (void)unused, usleep(100000); }

static volatile bool is_released, has_given_up;

static void wait_for_release(void* unused) {
    (void)unused;
    for (int left = 10000; !is_released && !(has_given_up = left == 0); left--) usleep(1000);
}

/* Makes a stream wait for a function on the host. The emulator puts off a stream's work in any case. */
static void hold(void* stream, void (*function)(void*)) {
    if (getenv("TEST_REAL_GPU"))
        DRIVER(cuLaunchHostFunc, (void*, void (*)(void*), void*), (stream, function, NULL));
}

/* Each call gets an array that a stream has yet to change. Turns 0 and 1 wait for the device, and the others
 * for the named stream. In the last turn, another stream stays busy until the write has returned. */
static void streams(void) {
    void (*set_stream)(void*) = dlsym(RTLD_DEFAULT, "gpuwrite_hdf5_set_stream");
    void (*unset_stream)(void) = dlsym(RTLD_DEFAULT, "gpuwrite_hdf5_unset_stream");
    REQUIRE(set_stream && unset_stream);
    void *stream, *other, *pinned, *array = placed(DEVICE, slab, sizeof slab);
    DRIVER(cuStreamCreate, (void**, unsigned), (&stream, 1));
    DRIVER(cuStreamCreate, (void**, unsigned), (&other, 1));
    DRIVER(cuMemHostAlloc, (void**, size_t, unsigned), (&pinned, sizeof slab, 0));
    set_stream(other);
    unset_stream();
    for (int turn = 0; turn <= LAST_TURN; turn++) {
        sprintf(doing, "turn %d", turn);
        if (turn == 2) set_stream(stream);
        compute(rank, turn);
        memcpy(pinned, slab, sizeof slab);
        if (turn == LAST_TURN) hold(other, wait_for_release);
        else hold(stream, pause_briefly);
        DRIVER(cuMemcpyHtoDAsync_v2, (void*, const void*, size_t, void*),
               (array, pinned, sizeof slab, stream));
        OK(write_from(array, rank));
        is_released = turn == LAST_TURN;
        REQUIRE(!has_given_up);

        hold(stream, pause_briefly);
        DRIVER(cuMemsetD8Async, (void*, unsigned char, size_t, void*), (array, 0, sizeof slab, stream));
        read_into(array, rank);
        DRIVER(cuStreamSynchronize, (void*), (stream));
        DRIVER(cuMemcpyDtoH_v2, (void*, const void*, size_t), (slab, array, sizeof slab));
        require_values(rank, turn);
        DRIVER(cuMemsetD8Async, (void*, unsigned char, size_t, void*), (array, 0, sizeof slab, stream));
    }
    DRIVER(cuStreamSynchronize, (void*), (stream));
    unset_stream();
}

int main(int argc, char** argv) {
    const bool is_parallel = argc == 2;
    ranks = 1;
    if (is_parallel) {
        start_mpi();
        transfer = collective_transfer();
    }
    file = OK(H5Fcreate("out.h5", H5F_ACC_TRUNC, H5P_DEFAULT, is_parallel ? parallel_access() : H5P_DEFAULT));
    dataset =
        create_compressed(file, "x", H5T_NATIVE_UINT32, 1, (hsize_t[]){ranks * SLAB}, (hsize_t[]){30000});
    slab_space = OK(H5Screate_simple(1, (hsize_t[]){SLAB}, NULL));
    if (strcmp(argv[1], "once") == 0) once();
    if (strcmp(argv[1], "rotating") == 0) rotating(false);
    if (strcmp(argv[1], "reopening") == 0) rotating(true);
    if (strcmp(argv[1], "full_disk") == 0) full_disk();
    if (strcmp(argv[1], "streams") == 0) streams();
    OK(H5Dclose(dataset));
    OK(H5Fclose(file));
    if (is_parallel) MPI_Finalize();
    return 0;
}
