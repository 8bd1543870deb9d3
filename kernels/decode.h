/* The part of abi.h for reading. */
#pragma once
#include <stdint.h>

/* The largest size of a stream, and of its decoded bytes. Positions in bits then fit in 32 bits. */
#define GW_MOST_STREAM_BYTES (1 << 28)
/* The alignment that one of our own streams needs for its segments to be decoded in parallel. */
#define GW_STREAM_ALIGNMENT 8
#define GW_ZLIB_HEAD_BYTES 2
/* The size of a gzip header without a file name or any other option. */
#define GW_GZIP_HEAD_BYTES 10

/* The way in which a chunk is to be decoded, and afterwards the way in which it was. A kernel that finds
 * anything unexpected hands the chunk to the next route, so a damaged chunk always ends as GW_REFUSED. */
enum GwRoute {
    GW_BY_SEGMENTS, /* a zlib stream with exactly the layout that our encoder writes */
    GW_AS_ZLIB,
    GW_AS_GZIP,
    GW_REFUSED
};

typedef struct {
    /* The stream, whose header the host has checked. The bytes out to the nearest multiples of 4 on both
     * sides must be readable. */
    uint64_t stream_dev;
    uint64_t output_dev; /* the output, aligned to 16 bytes */
    uint32_t stream_bytes;
    uint32_t output_bytes;
    /* For GW_BY_SEGMENTS, the planes that the stream's head gives; they divide `output_bytes`. */
    uint32_t planes;
    uint32_t first_slice;
    uint32_t route; /* a GwRoute */
    uint32_t bytes; /* with `weighted`, the Adler-32 sums of the segments, as in GwSums; both start as 0 */
    uint32_t weighted;
    uint32_t unused;
} GwStream;

/* A segment, as `find_segments` has located it. */
typedef struct {
    uint32_t stream;
    uint32_t offset;       /* the segment's position in the stream */
    uint32_t position;     /* the position of the decoded bytes in the output */
    uint16_t units;        /* the segment's length in units, or 0 if it was not found */
    uint16_t output_bytes; /* 1 to GW_SEGMENT_BYTES */
} GwSlice;

typedef struct {
    uint64_t streams_dev; /* GwStream[stream_count] */
    uint64_t slices_dev;  /* GwSlice[] */
    uint32_t stream_count;
} GwInflation;

/* A scatter has the axes of a dataset, one for the parts of a complex number, and one for the grains of a
 * part. */
#define GW_SCATTER_AXES 10
/* The number of grains that one thread block moves. */
#define GW_SCATTER_GRAINS 4096

/* One axis of a scatter. Strides are in bytes. */
typedef struct {
    uint64_t reciprocal; /* ceil(2^64 / length) */
    int64_t to;
    int32_t from;
    uint32_t length;
} GwStride;

/* A copy of one box from a decoded chunk to the caller's array. A grain is what a thread moves at once, from
 * 1 to 16 bytes. In the chunk, the bytes of a grain are `byte_stride` apart. That stride is the size of a
 * plane if the chunk is shuffled, and is negative if the bytes must be swapped. */
typedef struct {
    uint64_t from_dev;
    uint64_t to_dev;    /* the destination, which like its strides is aligned to a grain */
    uint64_t route_dev; /* 0, or the address of the chunk's GwRoute; nothing moves if that is GW_REFUSED */
    int32_t byte_stride;
    uint32_t grain_bytes; /* grains of 16 bytes must be contiguous and aligned in the chunk too */
    uint32_t grains;
    uint32_t ndim; /* at least 1. The fastest axis comes first, and only the last may have length 1. */
    GwStride axes[GW_SCATTER_AXES];
} GwScatter;
