/* The optional calls of libgpuwrite_hdf5.so, which compresses under a program's own HDF5. docs/drop-in.md is its
 * manual. A program needs none of these calls. */
#ifndef GPUWRITE_HDF5_H
#define GPUWRITE_HDF5_H

#ifdef __cplusplus
extern "C" {
#endif

/* Makes this thread's HDF5 calls on device memory wait only for the work on `stream`, which is a cudaStream_t.
 * The stream must live until the next of these two calls. */
void gpuwrite_hdf5_set_stream(void *stream);

/* Makes them wait for all work on the device again, which is the default. */
void gpuwrite_hdf5_unset_stream(void);

#ifdef __cplusplus
}
#endif

#endif
