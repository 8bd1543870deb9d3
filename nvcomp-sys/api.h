/* Our own declarations of the part of nvCOMP 6's binary interface that we call. NVIDIA's headers may not be
 * redistributed, and the build must not need them. If those headers are installed,
 * tests/command/test_nvcomp.py compares this file with them. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define NVC_MAJOR 6
#define NVC_SUCCESS 0

typedef uint32_t NvcStatus;

typedef struct {
    uint32_t version; /* 1000 * major + 100 * minor + patch */
    uint32_t cuda_version;
} NvcProperties;

/* Every codec takes 64 bytes of options, and all zeros ask for its defaults. */
typedef struct {
    uint32_t zeros[16];
} NvcOptions;

/* nvcompGetProperties */
typedef NvcStatus NvcGetProperties(NvcProperties* properties);

/* nvcompGetStatusString */
typedef const char* NvcStatusText(NvcStatus status);

/* nvcompBatched{Zstd,LZ4}{Compress,Decompress}GetTempSize */
typedef NvcStatus NvcScratchBytes(size_t count, size_t largest, NvcOptions options, size_t* scratch_bytes,
                                  size_t total, void* stream);

/* nvcompBatched{Zstd,LZ4}CompressGetMaxOutputChunkSize */
typedef NvcStatus NvcOutputBound(size_t input_bytes, NvcOptions options, size_t* output_bytes);

/* nvcompBatched{Zstd,LZ4}CompressAsync. Each array has `count` entries. */
typedef NvcStatus NvcCompress(const void* const* inputs_dev, const size_t* input_bytes_dev, size_t largest,
                              size_t count, void* scratch_dev, size_t scratch_bytes, void* const* outputs_dev,
                              size_t* output_bytes_dev, NvcOptions options, NvcStatus* statuses_dev,
                              void* stream);

typedef struct {
    size_t input, output, scratch;
} NvcAlignments;

/* nvcompBatched{Zstd,LZ4}DecompressGetRequiredAlignments */
typedef NvcStatus NvcGetAlignments(NvcOptions options, NvcAlignments* alignments);

/* nvcompBatched{Zstd,LZ4}DecompressAsync. Each array has `count` entries. */
typedef NvcStatus NvcDecompress(const void* const* inputs_dev, const size_t* input_bytes_dev,
                                const size_t* rooms_dev, size_t* output_bytes_dev, size_t count,
                                void* scratch_dev, size_t scratch_bytes, void* const* outputs_dev,
                                NvcOptions options, NvcStatus* statuses_dev, void* stream);
