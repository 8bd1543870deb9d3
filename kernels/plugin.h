/* The part of abi.h for zstd and LZ4, which nvCOMP compresses and plugin.cuh frames. */
#pragma once
#include <stdint.h>

/* LZ4 finds no match farther back than this, and nvCOMP is fastest with it. */
#define GW_LZ4_BLOCK_BYTES 65536
/* What HDF5's filter puts before a chunk's blocks, and before each block. */
#define GW_LZ4_HEAD_BYTES 12
#define GW_LZ4_SIZE_BYTES 4
#define GW_SPAN_BYTES 65536
/* The size of a chunk that nvCOMP could not compress. */
#define GW_FAILED 0xffffffffu

/* nvCOMP's arrays. An item is what it takes as one input: an LZ4 block, or for zstd a whole chunk. */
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
    uint32_t offset; /* of its stream in the output, once it is placed */
} GwFrame;

/* What one block packs: up to GW_SPAN_BYTES of an item's stored form, if that reaches `start`. */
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
    uint64_t offsets_dev; /* uint32_t[item]: where its stored form starts in its chunk's stream */
    uint64_t shares_dev;  /* GwFletcher[span][warp] */
    uint64_t sizes_dev;   /* uint32_t[chunk]: 0 for a chunk of fill values; for others, set here */
    uint64_t output_dev;  /* under 4 GiB */
    uint32_t chunk_count;
    uint32_t is_lz4;
} GwFraming;
