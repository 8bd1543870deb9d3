/* Writes own.h5 with the system's HDF5, while gpuwrite writes out.h5 with its own. */
#include "harness.h"

#include <hdf5.h>

static int own_errors;

static herr_t count_error(hid_t stack, void* user) {
    (void)stack, (void)user;
    return own_errors++, 0;
}

int main(void) {
    const int values[] = {7, 8, 9};
    const hsize_t length = LENGTH(values);
    unsigned major, minor, release;
    gpuwrite_file* file;

    start_mpi();
    H5get_libversion(&major, &minor, &release);
    REQUIRE(major == H5_VERS_MAJOR && minor == H5_VERS_MINOR);
    H5Eset_auto2(H5E_DEFAULT, count_error, NULL);
    const hid_t own =
        rank == 0 ? H5Fcreate("own.h5", H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT) : H5I_INVALID_HID;

    gpuwrite_context* context = start_gpuwrite(MPI_COMM_WORLD);
    OK(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, NULL, &file));
    write_ramp(file, MPI_COMM_WORLD, "before", 0);
    if (rank == 0) {
        REQUIRE(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL) == 1);
        const hid_t space = H5Screate_simple(1, &length, NULL);
        const hid_t dataset =
            H5Dcreate2(own, "own", H5T_NATIVE_INT, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
        REQUIRE(H5Dwrite(dataset, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0);
        /* The program's error handler is still its own. */
        REQUIRE(own_errors == 0 && H5Dopen2(own, "missing", H5P_DEFAULT) < 0 && own_errors == 1);
    }
    /* This closes every file that the system's HDF5 knows of. */
    REQUIRE(H5close() >= 0);
    write_ramp(file, MPI_COMM_WORLD, "after", 5);
    OK(gpuwrite_close(file));
    OK(gpuwrite_finalize(context));

    const hid_t written = H5Fopen("out.h5", H5F_ACC_RDONLY, H5P_DEFAULT);
    int* read = malloc(1000 * ranks * sizeof *read);
    REQUIRE(H5Dread(H5Dopen2(written, "after", H5P_DEFAULT), H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT,
                    read) >= 0);
    for (int i = 0; i < 1000 * ranks; i++) REQUIRE(read[i] == 5 + i);
    return MPI_Finalize();
}
