/* The CPU's encoder and decoder of predicted chunks, which docs/predictor-format.md specifies. The library,
 * the HDF5 filter and the Zarr codec all call these functions. They keep no state, and no buffer need be
 * aligned.
 *
 * codec.cpp has the headers of chunks, plan.h the encoder's choices, encode.cpp and decode.cpp the contents,
 * deflate.cpp and inflate.cpp the zlib streams, and values.cpp the HDF5 filter's values. Compile them with
 * -O3 -ffp-contract=off -fno-trapping-math -fno-exceptions.
 */
#pragma once
#include <stddef.h>

#include "../kernels/predictor_format.h"

#ifdef __cplusplus
extern "C" {
#endif

/* HDF5 stores this name in the file, and shows it to a reader that lacks the filter. */
#define GW_PREDICTOR_FILTER_NAME \
    "gpuwrite predictor: import gpuwrite.filter, or put libh5gpuwrite.so from gpuwrite on HDF5_PLUGIN_PATH"

#define GW_MOST_CANDIDATES 4
#define GW_MOST_ELEMENT_BYTES 16
/* HDF5 allows this many axes. */
#define GW_MOST_AXES 32
#define GW_MOST_FILTER_VALUES 41

enum GwElementClass {
    GW_CLASS_INTEGER,
    GW_CLASS_FLOAT,
    GW_CLASS_OTHER /* complex numbers and all else that is never predicted */
};

/* What an encoder is told of a chunk. Only the size matters for correctness: the rest decides the ratio. */
typedef struct {
    const uint64_t* shape; /* `ndim` lengths in C order, whose product is from 1 to 2^32 - 1 */
    uint32_t ndim;
    uint32_t element_bytes; /* from 1 to GW_MOST_ELEMENT_BYTES */
    uint32_t element_class; /* a GwElementClass */
    uint32_t has_fill;
    uint64_t fill; /* the bits of the element that marks missing data */
    uint32_t has_lattice;
    int32_t lattice; /* the name of the lattice to which the elements have been rounded */
} GwChunkDescription;

/* Returns the space that gw_predictor_encode needs for `bytes` bytes of elements. */
size_t gw_predictor_bound(size_t bytes);

/* Encodes `elements` into `chunk`, which has space for the bound, and returns the chunk's size. The result is
 * 0 if memory is short or the description is invalid. If `tries_shuffled` is 0, GW_SHUFFLED is used only for
 * elements that cannot be predicted, or whose prediction would exceed the bound. */
size_t gw_predictor_encode(const GwChunkDescription* description, const void* elements, int tries_shuffled,
                           void* chunk);

/* Writes the values that an HDF5 file records with the filter, and returns their number. `values` has space for
 * GW_MOST_FILTER_VALUES, and the description has at most GW_MOST_AXES axes. */
size_t gw_predictor_values(const GwChunkDescription* description, unsigned* values);

/* Does what gw_predictor_encode does, for `bytes` bytes of elements that any `count` such values describe. */
size_t gw_predictor_encode_by_values(size_t count, const unsigned* values, const void* elements, size_t bytes,
                                     void* chunk);

/* Writes the 16 bytes that precede the zlib stream of a GW_SHUFFLED chunk. */
void gw_predictor_shuffled_head(uint32_t element_bytes, uint32_t elements, void* chunk);

/* Copies and checks the header of a chunk of `chunk_bytes` bytes, of which at most the first 96 are read. For
 * GW_SHUFFLED, all after `head` is zero but stream_bytes[0]. The caller must still compare the number and
 * size of the elements with its own. Returns NULL, or a static text such as "its header's checksum is wrong".
 */
const char* gw_predictor_parse(const void* chunk, size_t chunk_bytes, GwPredictedHeader* header);

/* Decodes a chunk that must hold exactly `bytes` bytes of elements. It allocates at most about twice that.
 * Returns NULL, or a static text that says what is wrong, and then `elements` holds anything. */
const char* gw_predictor_decode(const void* chunk, size_t chunk_bytes, void* elements, size_t bytes);

/* Lists the differences that are worth trying on a chunk of this shape, with the fastest axis first, and
 * returns their number. `candidates` has space for GW_MOST_CANDIDATES. */
uint32_t gw_predictor_candidates(const uint64_t* shape, uint32_t ndim, GwDifference* candidates);

#ifdef __cplusplus
}
#endif
