/* The part of abi.h for reading. */
#pragma once
#include <stdint.h>

/* The most that a stream, or what it decodes to, may have. Positions in bits then fit in 32. */
#define GW_MOST_STREAM_BYTES (1 << 28)
/* What a stream of ours must be aligned to, for its segments to be decoded side by side. */
#define GW_STREAM_ALIGNMENT 8
#define GW_ZLIB_HEAD_BYTES 2
/* Without a name or any other option. */
#define GW_GZIP_HEAD_BYTES 10

/* How a chunk is to be decoded, and afterwards how it was. A kernel that meets anything unexpected
 * hands the chunk to the next route, so damage always ends as GW_REFUSED. */
enum GwRoute {
    GW_BY_SEGMENTS, /* a zlib stream that is to the bit as our encoder lays them out */
    GW_AS_ZLIB,
    GW_AS_GZIP,
    GW_REFUSED
};

typedef struct {
    uint64_t stream_dev; /* readable from and to a multiple of 4; the host has checked its header */
    uint64_t output_dev; /* aligned to 16 */
    uint32_t stream_bytes;
    uint32_t output_bytes;
    uint32_t planes; /* by its head, if it goes by segments; they divide `output_bytes` */
    uint32_t first_slice;
    uint32_t route; /* a GwRoute */
    uint32_t bytes; /* the segments' shares of the Adler-32, as in GwSums; 0 at first */
    uint32_t weighted;
    uint32_t unused;
} GwStream;

/* A segment, once it is found. */
typedef struct {
    uint32_t stream;
    uint32_t offset;       /* in the stream */
    uint32_t position;     /* in the output */
    uint16_t units;        /* 0 if it was not found */
    uint16_t output_bytes; /* 1 to GW_SEGMENT_BYTES */
} GwSlice;

typedef struct {
    uint64_t streams_dev; /* GwStream[stream_count] */
    uint64_t slices_dev;  /* GwSlice[] */
    uint32_t stream_count;
} GwInflation;

/* Those of a dataset, one for the parts of a complex number, and one for the grains of a part. */
#define GW_SCATTER_AXES 10
/* The grains that one block moves. */
#define GW_SCATTER_GRAINS 4096

/* One axis of a scatter. Strides are in bytes. */
typedef struct {
    uint64_t reciprocal; /* ceil(2^64 / length) */
    int64_t to;
    int32_t from;
    uint32_t length;
} GwStride;

/* A box that goes from a decoded chunk to the caller's array, in grains of 1 to 16 bytes. The bytes of
 * a grain are `byte_stride` apart in the chunk: a plane if it is shuffled, and backwards if swapped. */
typedef struct {
    uint64_t from_dev;
    uint64_t to_dev;    /* aligned to a grain, as the strides are */
    uint64_t route_dev; /* nothing moves if the GwRoute there is GW_REFUSED; or 0 */
    int32_t byte_stride;
    uint32_t grain_bytes; /* those of 16 are contiguous and aligned in the chunk too */
    uint32_t grains;
    uint32_t ndim; /* at least 1, and the fastest comes first; only the last may have length 1 */
    GwStride axes[GW_SCATTER_AXES];
} GwScatter;
