/* Parallel HDF5 with shuffle and deflate 1, from device memory. With THROUGH_HOST set, the program first
 * copies its slab to pinned memory on the host, as it must without gpuwrite. */
#include "common.h"

#include <hdf5.h>

static void *device, *pinned;

static void write_file(const char* path) {
    const hid_t access = H5Pcreate(H5P_FILE_ACCESS), creation = H5Pcreate(H5P_DATASET_CREATE);
    const hid_t transfer = H5Pcreate(H5P_DATASET_XFER);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);
    H5Pset_chunk(creation, 3, (hsize_t[]){chunk[0], chunk[1], chunk[2]});
    H5Pset_shuffle(creation);
    H5Pset_deflate(creation, 1);
    const hsize_t start[] = {rank * planes, 0, 0}, count[] = {planes, side, side};
    const hid_t whole = H5Screate_simple(3, (hsize_t[]){side, side, side}, NULL);
    const hid_t own = H5Screate_simple(3, count, NULL),
                file = H5Fcreate(path, H5F_ACC_EXCL, H5P_DEFAULT, access);
    const hid_t dataset = H5Dcreate2(file, "u", H5T_NATIVE_FLOAT, whole, H5P_DEFAULT, creation, H5P_DEFAULT);
    H5Sselect_hyperslab(whole, H5S_SELECT_SET, start, NULL, count, NULL);
    if (pinned) DRIVER(cuMemcpyDtoH_v2, (void*, const void*, size_t), (pinned, device, bytes));
    REQUIRE(H5Dwrite(dataset, H5T_NATIVE_FLOAT, own, whole, transfer, pinned ? pinned : device) >= 0);
    REQUIRE(H5Dclose(dataset) >= 0 && H5Fclose(file) >= 0);
}

int main(int argc, char** argv) {
    REQUIRE(argc == 4);
    load(argv[1]);
    device = on_device();
    if (getenv("THROUGH_HOST")) DRIVER(cuMemHostAlloc, (void**, size_t, unsigned), (&pinned, bytes, 0));
    time_writes(write_file, argv[2], argv[3]);
    return MPI_Finalize();
}
