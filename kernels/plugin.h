/* The part of abi.h for zstd and LZ4, which nvCOMP compresses and plugin.cuh frames. */
#pragma once
#include <stdint.h>

/* The size of an LZ4 block. LZ4 finds no match farther back than this, and nvCOMP is fastest at this size. */
#define GW_LZ4_BLOCK_BYTES 65536
/* The sizes of the headers that HDF5's LZ4 filter puts before a chunk's blocks, and before each block. */
#define GW_LZ4_HEAD_BYTES 12
#define GW_LZ4_SIZE_BYTES 4
#define GW_SPAN_BYTES 65536
/* The value in `sizes_dev` for a chunk that nvCOMP could not compress. */
#define GW_FAILED 0xffffffffu

/* nvCOMP's arrays. An item is one input of nvCOMP: an LZ4 block, or for zstd a whole chunk. */
typedef struct {
    uint64_t inputs_dev;       /* uint64_t[item]: addresses */
    uint64_t input_bytes_dev;  /* uint64_t[item] */
    uint64_t outputs_dev;      /* uint64_t[item]: addresses */
    uint64_t output_bytes_dev; /* uint64_t[item] */
    uint64_t statuses_dev;     /* uint32_t[item]: 0 for success */
} GwItems;

/* A chunk, with its items and its spans. */
typedef struct {
    uint32_t bytes;
    uint32_t first_item;
    uint32_t item_count;
    uint32_t first_span;
    uint32_t span_count;
    uint32_t offset; /* the position of the chunk's stream in the output, which `place_frames` sets */
} GwFrame;

/* A span is what one thread block packs: up to GW_SPAN_BYTES of an item's stored form, from byte `start` on.
 * The span is empty if the stored form ends before `start`. */
typedef struct {
    uint32_t chunk;
    uint32_t item;
    uint32_t start;
} GwSpan;

/* A share of a chunk's Fletcher-32. */
typedef struct {
    uint32_t words;
    uint32_t weighted;
} GwFletcher;

typedef struct {
    GwItems items;
    uint64_t frames_dev;  /* GwFrame[chunk] */
    uint64_t spans_dev;   /* GwSpan[span] */
    uint64_t offsets_dev; /* uint32_t[item]: the position of the stored form in its chunk's stream */
    uint64_t shares_dev;  /* GwFletcher[span][warp] */
    uint64_t sizes_dev;   /* uint32_t[chunk]: 0 for a chunk of fill values; `size_frames` sets the others */
    uint64_t output_dev;  /* the output, which must be under 4 GiB */
    uint32_t chunk_count;
    uint32_t is_lz4;
} GwFraming;
