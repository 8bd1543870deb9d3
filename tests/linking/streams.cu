// Scenarios that need a real GPU: ordering with the caller's stream, and the kinds of memory.
// Each writes steps of "u", in which element i of step s must be s + 1 + i % 1000, and reads some back.
#include "harness.h"

#include <cuda_runtime.h>

#include <vector>

#define CUDA(call) REQUIRE((call) == cudaSuccess)

constexpr int64_t COUNT = 3 << 20;
constexpr size_t BYTES = COUNT * sizeof(int32_t);

gpuwrite_context* context;
gpuwrite_file* file;
gpuwrite_dataset* u;
gpuwrite_block slab;
cudaStream_t stream;

// Blocks its stream for `milliseconds`, or until the host sets `released`, which may be null.
__global__ void hold(uint64_t milliseconds, volatile int* released) {
    const auto now = [] {
        uint64_t nanoseconds;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
        return nanoseconds;
    };
    const uint64_t end = now() + milliseconds * 1000000;
    while (now() < end && !(released && *released)) continue;
}

__global__ void compute(int32_t* array, int64_t offset, int step) {
    const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    array[i] = step < 0 ? -1 : step + 1 + (offset + i) % 1000;
}

// A negative step spoils the array.
void queue_step(int32_t* array, int step) {
    compute<<<COUNT / 256, 256, 0, stream>>>(array, slab.offset[0], step);
    CUDA(cudaGetLastError());
}

// CUDA loads a kernel at its first launch, and may wait for the device to do so. This therefore runs both
// kernels once.
void open_file() {
    const gpuwrite_options options = test_options();
    const int64_t offset = rank * COUNT, total = ranks * COUNT, count = COUNT;
    slab = gpuwrite_slab(1, &offset, &count, 0);
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    int32_t* scratch_dev;
    CUDA(cudaMalloc(&scratch_dev, BYTES));
    hold<<<1, 1, 0, stream>>>(0, nullptr);
    queue_step(scratch_dev, -1);
    CUDA(cudaStreamSynchronize(stream));
    CUDA(cudaFree(scratch_dev));
    OK(gpuwrite_init(MPI_COMM_WORLD, &options, &context));
    OK(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, NULL, &file));
    OK(gpuwrite_define(file, "u", GPUWRITE_STEPS, GPUWRITE_INT32, 1, &total, 1, &slab, NULL, &u));
}

// Each read gets an array that its stream has yet to spoil. The first read may allocate, as a write may.
void read_back(int32_t* array) {
    gpuwrite_reader* reader;
    std::vector<int32_t> found(COUNT);
    OK(gpuwrite_open_reader(context, "out.h5", GPUWRITE_COLLECTIVE, NULL, &reader));
    for (int step = 0; step < 2; step++) {
        hold<<<1, 1, 0, stream>>>(200, nullptr);
        queue_step(array, -1);
        OK(gpuwrite_read(reader, "u", step, array, &slab, stream));
        CUDA(cudaMemcpyAsync(found.data(), array, BYTES, cudaMemcpyDefault, stream));
        CUDA(cudaStreamSynchronize(stream));
        for (int64_t i = 0; i < COUNT; i++) REQUIRE(found[i] == step + 1 + (slab.offset[0] + i) % 1000);
    }
}

void close_file(int32_t* array) {
    OK(gpuwrite_close(file));
    read_back(array);
    OK(gpuwrite_finalize(context));
    CUDA(cudaDeviceSynchronize());
}

// Each form of the write gets an array that is not yet computed, and that is spoilt straight after.
// The first write of each form may allocate, which waits for the device and would hide a missing wait.
void write_unfinished(int32_t* array) {
    open_file();
    for (int step = 0; step < 4; step++) {
        queue_step(array, -1);
        OK(gpuwrite_begin_step(file, step));
        hold<<<1, 1, 0, stream>>>(200, nullptr);
        queue_step(array, step);
        OK((step % 2 ? gpuwrite_write_async : gpuwrite_write)(u, array, &slab, stream));
        queue_step(array, -1);
        OK(gpuwrite_end_step(file));
    }
    close_file(array);
}

void device_memory() {
    int32_t* array_dev;
    CUDA(cudaMalloc(&array_dev, BYTES));
    write_unfinished(array_dev);
}

void pooled_memory() {
    int32_t* array_dev;
    CUDA(cudaMallocAsync(&array_dev, BYTES, nullptr));
    CUDA(cudaDeviceSynchronize());
    write_unfinished(array_dev);
}

void managed_memory() {
    int32_t* array;
    CUDA(cudaMallocManaged(&array, BYTES));
    write_unfinished(array);
}

void pinned_memory() {
    int32_t* array;
    CUDA(cudaMallocHost(&array, BYTES));
    write_unfinished(array);
}

// After the first step, which may allocate, the kernel before a write ends only once the write returns.
void busy_stream() {
    int32_t* array_dev;
    int* released;
    CUDA(cudaMalloc(&array_dev, BYTES));
    CUDA(cudaMallocHost(&released, sizeof *released));
    open_file();
    for (int step = 0; step < 4; step++) {
        *(volatile int*)released = step == 0;
        OK(gpuwrite_begin_step(file, step));
        hold<<<1, 1, 0, stream>>>(10000, released);
        queue_step(array_dev, step);
        const double start = MPI_Wtime();
        OK(gpuwrite_write_async(u, array_dev, &slab, stream));
        REQUIRE(step == 0 || (MPI_Wtime() - start < 5 && cudaStreamQuery(stream) == cudaErrorNotReady));
        cudaGetLastError();  // This clears any error that the query has set.
        queue_step(array_dev, -1);
        *(volatile int*)released = 1;
        OK(gpuwrite_end_step(file));
        CUDA(cudaStreamSynchronize(stream));
    }
    close_file(array_dev);
}

// This scenario uses a CUDA context that the program made itself, and not the device's primary context.
void own_context() {
    void* own;
    DRIVER(cuInit, (unsigned), (0));
    DRIVER(cuCtxCreate_v2, (void**, unsigned, int), (&own, 0, 0));
    device_memory();
    REQUIRE(current_context() == own);
}

void last_device() {
    int count, current;
    CUDA(cudaGetDeviceCount(&count));
    CUDA(cudaSetDevice(count - 1));
    CUDA(cudaFree(nullptr));
    const void* chosen = current_context();
    device_memory();
    CUDA(cudaGetDevice(&current));
    REQUIRE(current == count - 1 && current_context() == chosen);
}

int main(int argc, char** argv) {
    start_mpi();
    SCENARIO(device_memory);
    SCENARIO(pooled_memory);
    SCENARIO(managed_memory);
    SCENARIO(pinned_memory);
    SCENARIO(busy_stream);
    SCENARIO(own_context);
    SCENARIO(last_device);
    return 2;
}
