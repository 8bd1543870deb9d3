/* The part of abi.h for the predictor's kernels. predict.cuh and unpredict.cuh explain their steps. */
#pragma once
#include <stdint.h>

#include "predictor_format.h"

/* The most axes among which the encoder chooses. */
#define GW_CANDIDATES 4
/* Each of a chunk's streams starts on a multiple of this many bytes in scratch space. */
#define GW_STREAM_PADDING 32
/* The most elements that one thread block decodes. */
#define GW_UNPREDICT_TILE 4096

/* The differences that an encoder may choose for the chunks of one format, with the fastest axis first. */
typedef struct {
    GwDifference axes[GW_CANDIDATES];
    uint32_t count;
    uint32_t is_predicted; /* 0 for complex numbers, which are only shuffled */
} GwCandidates;

/* The places that one chunk has in the encoder's scratch space. */
typedef struct {
    uint64_t streams_dev; /* the chunk's bytes, plus GW_STREAM_PADDING for each stream */
    uint64_t escapes_dev; /* the chunk's bytes in whole units; each piece's escapes wait at the piece's place */
    uint32_t first_count; /* an index into the counts, of which the chunk has one more than it has pieces */
    uint32_t first_block; /* the first of the chunk's thread blocks in the batch of streams */
} GwPlaces;

/* What the encoder has found out about one chunk. */
typedef struct {
    GwPredictedHeader header;
    uint32_t escape_bits[2]; /* a number with as many bits as the largest escape */
    uint32_t is_redone;      /* whether the streams outgrew the chunk, so that it is done again without symbols */
    uint32_t zero_is_fill;   /* whether the code 0 stands for the fill value */
} GwPrediction;

/* A batch's arrays for the predictor. The chunks' streams make a batch of their own for the deflate encoder,
 * in which each stream is a chunk of bytes. The kernels write that batch's tables. */
typedef struct {
    uint64_t candidates_dev;  /* GwCandidates[format] */
    uint64_t places_dev;      /* GwPlaces[chunk] */
    uint64_t predictions_dev; /* GwPrediction[chunk] */
    uint64_t counts_dev;      /* uint32_t[]: the number of each piece's escapes, and then of those before it */
    uint32_t streams_each;    /* the number of streams that each chunk has in the batch of streams */
    uint32_t is_second_try;   /* whether only the chunks that are redone are to be worked on */
} GwPredicting;

/* One chunk that the GPU decodes, once its streams have been inflated. */
typedef struct {
    GwPredictedHeader header;
    uint64_t bytes_dev[GW_MOST_STREAMS]; /* each stream's bytes, aligned to 16; 0 for a stream of zeros */
    uint64_t streams_dev;                /* GwStream[stream_count]: the streams that were inflated */
    uint64_t counts_dev;                 /* uint32_t[block][warp]: scratch space for the numbers of escapes */
    uint64_t output_dev;                 /* the elements, aligned to 16 */
    uint32_t stream_count;
    uint32_t first_block;
    uint32_t tile; /* the elements of one thread block, which are whole periods of the first `near` differences */
    uint32_t near;
    uint32_t route; /* becomes GW_REFUSED if the chunk is damaged */
    uint32_t unused;
} GwUnprediction;
