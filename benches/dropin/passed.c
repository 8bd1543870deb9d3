/* Times small calls that gpuwrite passes on, where its own cost shows most: passed OUTPUT [cuda]
 *
 * Processes differ in speed by more than that cost. So this one takes turns between the preloaded functions
 * and HDF5's own, and prints the median time of a call of each, in microseconds. */
#include "common.h"

#include <hdf5.h>

enum { ROWS = 256, COLUMNS = 512, TURNS = 101 };

typedef herr_t (*Transfer)(hid_t, hid_t, hid_t, hid_t, hid_t, void*);

static int compare(const void* a, const void* b) {
    return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static void time_rows(const char* title, const char* name, hid_t dataset, hsize_t rows) {
    static float array[ROWS * COLUMNS];
    Dl_info place;
    REQUIRE(dladdr(dlsym(RTLD_DEFAULT, "H5open"), &place));
    const Transfer ways[] = {dlsym(dlopen(place.dli_fname, RTLD_LAZY), name), dlsym(RTLD_DEFAULT, name)};
    REQUIRE(ways[0] && ways[0] != ways[1]);
    const hsize_t count[] = {rows, COLUMNS};
    const hid_t whole = H5Dget_space(dataset), own = H5Screate_simple(2, count, NULL);
    double times[2][TURNS];
    for (int turn = 0; turn < 2 * TURNS; turn++) {
        const double start = MPI_Wtime();
        for (hsize_t y = 0; y < ROWS; y += rows) {
            H5Sselect_hyperslab(whole, H5S_SELECT_SET, (hsize_t[]){y, 0}, NULL, count, NULL);
            REQUIRE(ways[turn % 2](dataset, H5T_NATIVE_FLOAT, own, whole, H5P_DEFAULT, array) >= 0);
        }
        times[turn % 2][turn / 2] = (MPI_Wtime() - start) * 1e6 * rows / ROWS;
    }
    for (int way = 0; way < 2; way++) qsort(times[way], TURNS, sizeof(double), compare);
    printf("%s\t%.4f\t%.4f\n", title, times[0][TURNS / 2], times[1][TURNS / 2]);
}

int main(int argc, char** argv) {
    MPI_Init(NULL, NULL);
    /* Once a program uses CUDA, gpuwrite must ask the driver about each pointer. */
    bytes = 4;
    slab = calloc(1, bytes);
    if (argc > 2) on_device();
    const hid_t file = H5Fcreate(argv[1], H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT), type = H5T_NATIVE_FLOAT;
    const hid_t space = H5Screate_simple(2, (hsize_t[]){ROWS, COLUMNS}, NULL);
    const hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(creation, 2, (hsize_t[]){64, COLUMNS});
    H5Pset_deflate(creation, 1);
    const hid_t plain = H5Dcreate2(file, "plain", type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    const hid_t cached = H5Dcreate2(file, "cached", type, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    time_rows("Write of 2 KiB, contiguous", "H5Dwrite", plain, 1);
    time_rows("Write of 256 KiB, contiguous", "H5Dwrite", plain, 128);
    time_rows("Write of 2 KiB, into HDF5's chunk cache", "H5Dwrite", cached, 1);
    time_rows("Read of 2 KiB, from HDF5's chunk cache", "H5Dread", cached, 1);
    REQUIRE(H5Dclose(plain) >= 0 && H5Dclose(cached) >= 0 && H5Fclose(file) >= 0);
    return MPI_Finalize();
}
