/* A solver that asks for no compression: uncompressed FILE independent|collective [int]
 *
 * Each rank writes a band of rows of /field, and rank 0 alone writes the small /note. With `int` the array has
 * another type than the dataset. All ranks print whether the dataset could be created and written. */
#include "harness.h"

#include <math.h>

enum { ROWS = 50, COLUMNS = 70 };

int main(int count, char** arguments) {
    start_mpi();
    const hid_t transfer = strcmp(arguments[2], "collective") == 0 ? collective_transfer() : H5P_DEFAULT;
    const hid_t type = count > 3 ? H5T_NATIVE_INT : H5T_NATIVE_FLOAT;
    const hid_t access = parallel_access();
    OK(H5Pset_all_coll_metadata_ops(access, true));
    const hid_t file = OK(H5Fcreate(arguments[1], H5F_ACC_TRUNC, H5P_DEFAULT, access));
    const hsize_t shape[] = {ROWS * ranks, COLUMNS}, band[] = {ROWS, COLUMNS}, start[] = {ROWS * rank, 0}, one = 1;
    const hid_t space = OK(H5Screate_simple(2, shape, NULL)), memory = OK(H5Screate_simple(2, band, NULL));
    const hid_t field = H5Dcreate2(file, "field", H5T_IEEE_F32LE, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    if (field < 0) {
        puts("not created");
    } else {
        static float values[ROWS * COLUMNS];
        const float missing = -999.9f;
        for (int index = 0; index < ROWS * COLUMNS; index++) values[index] = 280 + sin(0.01 * index + rank);
        values[7] = missing;
        const hid_t single = OK(H5Screate_simple(1, &one, NULL));
        const hid_t label = OK(H5Acreate2(field, "missing_value", H5T_IEEE_F32LE, single, H5P_DEFAULT, H5P_DEFAULT));
        OK(H5Awrite(label, H5T_NATIVE_FLOAT, &missing));
        OK(H5Aclose(label));

        OK(H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, band, NULL));
        void* array = placed(may_use(DEVICE) ? DEVICE : HOST, values, sizeof values);
        puts(H5Dwrite(field, type, memory, space, transfer, array) < 0 ? "not written" : "written");
        const hid_t note = OK(H5Dcreate2(file, "note", H5T_IEEE_F32LE, single, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
        if (rank == 0) OK(H5Dwrite(note, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
        OK(H5Dclose(note));
        OK(H5Dclose(field));
    }
    OK(H5Fclose(file));
    OK(H5Pclose(access));
    MPI_Finalize();
}
