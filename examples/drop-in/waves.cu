// A plain parallel HDF5 program that passes device pointers to H5Dwrite and H5Dread. It links nothing of
// gpuwrite.
//
//     nvcc -ccbin mpicxx waves.cu $(pkg-config --cflags --libs hdf5-openmpi) -o waves
//     mpirun -n 4 -x LD_PRELOAD=libgpuwrite_hdf5.so ./waves waves.h5
//
// HDF5 alone crashes on those pointers. With a second argument, --through-host, the program copies its arrays
// to the host and back, as programs without gpuwrite must.
#include <hdf5.h>
#include <mpi.h>

#include <cstdio>
#include <cstring>
#include <vector>

// Each rank has PLANES planes of SIDE x SIDE cells, with one layer of ghost cells around them.
constexpr int PLANES = 32, SIDE = 128, STEPS = 4;
constexpr int PADDED_SIDE = SIDE + 2;
constexpr size_t CELLS = size_t(PLANES + 2) * PADDED_SIDE * PADDED_SIDE, BYTES = CELLS * sizeof(float);

static void require(bool holds, const char* what) {
    if (holds) return;
    fprintf(stderr, "waves: %s failed\n", what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

#define CUDA(call) require((call) == cudaSuccess, #call)
#define HDF5(call) require((call) >= 0, #call)

__global__ void advance(float* u, int first_plane, int step) {
    const int x = threadIdx.x, y = blockIdx.x, z = blockIdx.y;
    const float radius = norm3df(x - SIDE / 2, y - SIDE / 2, first_plane + z);
    u[((z + 1) * PADDED_SIDE + y + 1) * PADDED_SIDE + x + 1] = sinf(radius / 8 - step) / (1 + radius);
}

int main(int argc, char** argv) {
    if (argc < 2) return fputs("usage: waves FILE [--through-host]\n", stderr), 2;
    const bool through_host = argc > 2 && strcmp(argv[2], "--through-host") == 0;
    int rank, ranks, devices;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CUDA(cudaGetDeviceCount(&devices));
    CUDA(cudaSetDevice(rank % devices));
    float* u_dev;
    CUDA(cudaMalloc(&u_dev, BYTES));
    CUDA(cudaMemset(u_dev, 0, BYTES));
    std::vector<float> u_host(CELLS);
    float* const buffer = through_host ? u_host.data() : u_dev;

    const hid_t access = H5Pcreate(H5P_FILE_ACCESS), transfer = H5Pcreate(H5P_DATASET_XFER);
    HDF5(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
    HDF5(H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE));
    const hid_t file = H5Fcreate(argv[1], H5F_ACC_TRUNC, H5P_DEFAULT, access);
    HDF5(file);

    const hsize_t shape[] = {STEPS, hsize_t(ranks) * PLANES, SIDE, SIDE}, slab[] = {1, PLANES, SIDE, SIDE};
    const hid_t file_space = H5Screate_simple(4, shape, nullptr), creation = H5Pcreate(H5P_DATASET_CREATE);
    HDF5(H5Pset_chunk(creation, 4, slab));
    HDF5(H5Pset_shuffle(creation));
    HDF5(H5Pset_deflate(creation, 1));
    const hid_t u = H5Dcreate2(file, "u", H5T_NATIVE_FLOAT, file_space, H5P_DEFAULT, creation, H5P_DEFAULT);
    HDF5(u);

    const hsize_t padded[] = {PLANES + 2, PADDED_SIDE, PADDED_SIDE}, ghosts[] = {1, 1, 1};
    const hid_t memory_space = H5Screate_simple(3, padded, nullptr);
    HDF5(H5Sselect_hyperslab(memory_space, H5S_SELECT_SET, ghosts, nullptr, slab + 1, nullptr));

    for (int step = 0; step < STEPS; step++) {
        advance<<<dim3(SIDE, PLANES), SIDE>>>(u_dev, rank * PLANES, step);
        CUDA(cudaGetLastError());
        const hsize_t start[] = {hsize_t(step), hsize_t(rank) * PLANES, 0, 0};
        HDF5(H5Sselect_hyperslab(file_space, H5S_SELECT_SET, start, nullptr, slab, nullptr));
        if (through_host) CUDA(cudaMemcpy(u_host.data(), u_dev, BYTES, cudaMemcpyDeviceToHost));
        HDF5(H5Dwrite(u, H5T_NATIVE_FLOAT, memory_space, file_space, transfer, buffer));
    }

    // A restart reads the last step in the same way.
    std::vector<float> written(CELLS);
    CUDA(cudaMemcpy(written.data(), u_dev, BYTES, cudaMemcpyDeviceToHost));
    CUDA(cudaMemset(u_dev, 0, BYTES));
    HDF5(H5Dread(u, H5T_NATIVE_FLOAT, memory_space, file_space, transfer, buffer));
    if (through_host) CUDA(cudaMemcpy(u_dev, u_host.data(), BYTES, cudaMemcpyHostToDevice));
    CUDA(cudaMemcpy(u_host.data(), u_dev, BYTES, cudaMemcpyDeviceToHost));
    require(u_host == written, "reading back");

    HDF5(H5Dclose(u));
    HDF5(H5Fclose(file));
    CUDA(cudaFree(u_dev));
    MPI_Finalize();
}
