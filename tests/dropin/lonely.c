/* Calls that hang a library which looks at a dataset carelessly.
 *
 * With `reading`, the ranks read HDF5's metadata collectively, and then one rank writes by itself. With
 * `threads`, one thread writes from within a callback of HDF5's, while another writes too. */
#include <hdf5.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define OK(call) ((call) < 0 ? exit(1) : (void)0)

enum { LENGTH = 1 << 14, TURNS = 40 };
static hid_t dataset;
static int values[LENGTH];

static herr_t write_in_callback(hid_t group, const char* name, const H5L_info_t* link, void* state) {
    (void)group, (void)name, (void)link, (void)state;
    return H5Dwrite(dataset, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values);
}

static void* write_often(void* state) {
    for (int turn = 0; turn < TURNS; turn++) OK(write_in_callback(0, NULL, NULL, state));
    return NULL;
}

int main(int argc, char** argv) {
    const bool has_threads = argc > 1 && strcmp(argv[1], "threads") == 0;
    const hsize_t length = LENGTH;
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), creation = H5Pcreate(H5P_DATASET_CREATE);
    int own_rank = 0;
#ifdef H5_HAVE_PARALLEL
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
    OK(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
    OK(H5Pset_all_coll_metadata_ops(access, true));
#endif
    if (has_threads) OK(H5Pset_chunk(creation, 1, &length) | H5Pset_deflate(creation, 1));
    hid_t file = H5Fcreate("out.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access);
    OK(H5Dclose(H5Dcreate2(file, "x", H5T_NATIVE_INT, H5Screate_simple(1, &length, NULL), H5P_DEFAULT, creation, H5P_DEFAULT)));
    OK(H5Fclose(file));

    file = H5Fopen("out.h5", H5F_ACC_RDWR, access);
    dataset = H5Dopen2(file, "x", H5P_DEFAULT);
    OK(H5Gclose(H5Gcreate2(file, "later", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)) | H5Fflush(file, H5F_SCOPE_GLOBAL));
    for (int i = 0; i < LENGTH; i++) values[i] = i;
    if (has_threads) {
        pthread_t other;
        pthread_create(&other, NULL, write_often, NULL);
        for (int turn = 0; turn < TURNS; turn++) OK(H5Literate(file, H5_INDEX_NAME, H5_ITER_INC, NULL, write_in_callback, NULL));
        pthread_join(other, NULL);
    } else if (own_rank == 1) {
        OK(write_in_callback(0, NULL, NULL, NULL));
    }
    OK(H5Dclose(dataset) | H5Fclose(file) | H5Pclose(access));
#ifdef H5_HAVE_PARALLEL
    MPI_Finalize();
#endif
}
