// Solves the Gray-Scott reaction on a periodic 3-D grid, which is split over a 3-D grid of ranks. This file
// knows nothing of gpuwrite. Axes are in the order z, y, x.
#pragma once

#include <cuda_runtime.h>
#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <utility>

inline void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    fprintf(stderr, "gray-scott: %s\n", cudaGetErrorString(error));
    MPI_Abort(MPI_COMM_WORLD, 1);
}

// These constants assume a cell size and a time step of 1.
constexpr float DIFFUSION_U = 0.1f, DIFFUSION_V = 0.05f, FEED = 0.03f, KILL = 0.06f;
constexpr int THREADS = 128;

// A rank's cells. The rank's arrays also have one layer of ghost cells on every side.
struct Slab {
    int64_t offset[3], shape[3], stride[3];
};

struct Fields {
    float *u, *v;
};

// Sets `at` to the position of the calling thread's cell in the slab. Returns the cell's index in the arrays,
// or -1 for a thread past the end of a row.
__device__ inline int64_t my_cell(const Slab& slab, int64_t (&at)[3]) {
    at[0] = blockIdx.z, at[1] = blockIdx.y, at[2] = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    return at[2] < slab.shape[2] ? (at[0] + 1) * slab.stride[0] + (at[1] + 1) * slab.stride[1] + at[2] + 1
                                 : -1;
}

// Sets up a lattice of cubes of v, with some noise to break their symmetry. The result is the same on any
// number of ranks.
__global__ void seed(Fields fields_dev, Slab slab) {
    int64_t at[3];
    const int64_t i = my_cell(slab, at);
    if (i < 0) return;
    bool in_cube = true;
    uint32_t hash = 0;
    for (int axis = 0; axis < 3; axis++) {
        const uint32_t place = slab.offset[axis] + at[axis];
        in_cube = in_cube && place % 24 < 10;
        hash = (hash + place + 1) * 2654435761u;
        hash ^= hash >> 15;
    }
    fields_dev.u[i] = (in_cube ? 0.5f : 1.0f) - float(hash % 1024) / 16384;
    fields_dev.v[i] = in_cube ? 0.25f : 0.0f;
}

__device__ inline float laplacian(const float* cell, const Slab& slab) {
    const int64_t z = slab.stride[0], y = slab.stride[1];
    return cell[-z] + cell[z] + cell[-y] + cell[y] + cell[-1] + cell[1] - 6 * cell[0];
}

__global__ void react(Fields next_dev, Fields now_dev, Slab slab) {
    int64_t at[3];
    const int64_t i = my_cell(slab, at);
    if (i < 0) return;
    const float u = now_dev.u[i], v = now_dev.v[i], reaction = u * v * v;
    const float du = DIFFUSION_U * laplacian(&now_dev.u[i], slab) - reaction + FEED * (1 - u);
    const float dv = DIFFUSION_V * laplacian(&now_dev.v[i], slab) + reaction - (FEED + KILL) * v;
    next_dev.u[i] = u + du;
    next_dev.v[i] = v + dv;
}

// Copies the slab's first and last layers along `axis` to `faces_dev`, or with `to_ghosts` copies `faces_dev`
// to the ghost layers. `faces_dev` holds u and v of the lower side, and then of the upper side.
__global__ void copy_faces(Fields fields_dev, float* faces_dev, Slab slab, int axis, bool to_ghosts) {
    const int slow = axis == 0 ? 1 : 0, fast = axis == 2 ? 1 : 2, side = blockIdx.y;
    const int64_t cells = slab.shape[slow] * slab.shape[fast];
    const int64_t cell = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (cell >= cells) return;
    const int64_t layer = side == 0 ? 1 - to_ghosts : slab.shape[axis] + to_ghosts;
    const int64_t i = layer * slab.stride[axis] + (cell / slab.shape[fast] + 1) * slab.stride[slow] +
                      (cell % slab.shape[fast] + 1) * slab.stride[fast];
    float *u = &faces_dev[2 * side * cells + cell], *v = u + cells;
    if (to_ghosts) {
        fields_dev.u[i] = *u, fields_dev.v[i] = *v;
    } else {
        *u = fields_dev.u[i], *v = fields_dev.v[i];
    }
}

class Solver {
public:
    Slab slab;
    Fields now_dev;
    cudaStream_t stream;
    int grid[3] = {0, 0, 0};

    // Takes one of the node's GPUs, and makes it the current device.
    Solver(MPI_Comm world, const int64_t (&shape)[3]) {
        choose_gpu(world);
        split(world, shape);
        check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        for (float** array : {&now_dev.u, &now_dev.v, &next_dev.u, &next_dev.v})
            check(cudaMalloc(array, (slab.shape[0] + 2) * slab.stride[0] * sizeof(float)));
        const size_t face_bytes = 4 * std::max({face_cells(0), face_cells(1), face_cells(2)}) * sizeof(float);
        check(cudaMalloc(&outgoing_dev, face_bytes));
        check(cudaMalloc(&incoming_dev, face_bytes));
        check(cudaMallocHost(&outgoing, face_bytes));
        check(cudaMallocHost(&incoming, face_bytes));
        seed<<<cell_blocks(), THREADS, 0, stream>>>(now_dev, slab);
        check(cudaGetLastError());
    }

    Solver(const Solver&) = delete;

    ~Solver() {
        for (float* array : {now_dev.u, now_dev.v, next_dev.u, next_dev.v, outgoing_dev, incoming_dev})
            cudaFree(array);
        cudaFreeHost(outgoing);
        cudaFreeHost(incoming);
        cudaStreamDestroy(stream);
        MPI_Comm_free(&comm);
    }

    // Queues one iteration on `stream`.
    void advance() {
        for (int axis = 0; axis < 3; axis++) exchange(axis);
        react<<<cell_blocks(), THREADS, 0, stream>>>(next_dev, now_dev, slab);
        check(cudaGetLastError());
        std::swap(now_dev, next_dev);
    }

private:
    MPI_Comm comm;
    Fields next_dev;
    float *outgoing_dev, *incoming_dev, *outgoing, *incoming;

    static void choose_gpu(MPI_Comm world) {
        MPI_Comm node;
        int rank, gpus;
        MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
        MPI_Comm_rank(node, &rank);
        MPI_Comm_free(&node);
        check(cudaGetDeviceCount(&gpus));
        check(cudaSetDevice(rank % gpus));
    }

    void split(MPI_Comm world, const int64_t (&shape)[3]) {
        int ranks, rank, place[3], periodic[3] = {1, 1, 1};
        MPI_Comm_size(world, &ranks);
        MPI_Dims_create(ranks, 3, grid);
        MPI_Cart_create(world, 3, grid, periodic, 0, &comm);
        MPI_Comm_rank(comm, &rank);
        MPI_Cart_coords(comm, rank, 3, place);
        for (int axis = 2; axis >= 0; axis--) {
            if (shape[axis] < grid[axis]) {
                fprintf(stderr, "gray-scott: the size is too small for %d ranks\n", ranks);
                MPI_Abort(world, 2);
            }
            slab.offset[axis] = shape[axis] * place[axis] / grid[axis];
            slab.shape[axis] = shape[axis] * (place[axis] + 1) / grid[axis] - slab.offset[axis];
            slab.stride[axis] = axis == 2 ? 1 : slab.stride[axis + 1] * (slab.shape[axis + 1] + 2);
        }
    }

    int64_t face_cells(int axis) const { return slab.shape[(axis + 1) % 3] * slab.shape[(axis + 2) % 3]; }

    dim3 cell_blocks() const {
        return dim3((slab.shape[2] + THREADS - 1) / THREADS, slab.shape[1], slab.shape[0]);
    }

    // Exchanges the ghost cells through host memory, so that MPI need not be CUDA-aware.
    void exchange(int axis) {
        const int side = 2 * face_cells(axis);
        const size_t bytes = side * sizeof(float);
        const dim3 blocks((face_cells(axis) + THREADS - 1) / THREADS, 2);
        copy_faces<<<blocks, THREADS, 0, stream>>>(now_dev, outgoing_dev, slab, axis, false);
        if (grid[axis] == 1) {
            check(cudaMemcpyAsync(incoming_dev, outgoing_dev + side, bytes, cudaMemcpyDefault, stream));
            check(cudaMemcpyAsync(incoming_dev + side, outgoing_dev, bytes, cudaMemcpyDefault, stream));
        } else {
            int lower, upper;
            MPI_Cart_shift(comm, axis, 1, &lower, &upper);
            check(cudaMemcpyAsync(outgoing, outgoing_dev, 2 * bytes, cudaMemcpyDefault, stream));
            check(cudaStreamSynchronize(stream));
            MPI_Sendrecv(outgoing + side, side, MPI_FLOAT, upper, 0, incoming, side, MPI_FLOAT, lower, 0,
                         comm, MPI_STATUS_IGNORE);
            MPI_Sendrecv(outgoing, side, MPI_FLOAT, lower, 1, incoming + side, side, MPI_FLOAT, upper, 1,
                         comm, MPI_STATUS_IGNORE);
            check(cudaMemcpyAsync(incoming_dev, incoming, 2 * bytes, cudaMemcpyDefault, stream));
        }
        copy_faces<<<blocks, THREADS, 0, stream>>>(now_dev, incoming_dev, slab, axis, true);
    }
};
