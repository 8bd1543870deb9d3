/* The header of a predicted chunk, which docs/predictor-format.md specifies. This is a stored format. */
#pragma once
#include <stdint.h>

#define GW_PREDICTOR_VERSION 1
/* The filter's number in HDF5. Numbers from 32768 up are not registered. */
#define GW_PREDICTOR_FILTER 47873
#define GW_MOST_DIFFERENCES 3
/* A chunk has one stream of symbols, and one stream for each byte plane of its escapes. */
#define GW_MOST_STREAMS 9

/* How the elements become the integers that are predicted. */
enum GwMethod {
    GW_SHUFFLED, /* nothing is predicted, and the one stream has the elements' byte planes */
    GW_AS_INTEGERS,
    GW_AS_FLOATS, /* `parameter` is the number of low bits that are usually zero */
    GW_ON_LATTICE /* `parameter` names the lattice */
};

/* The start of every chunk. */
typedef struct {
    uint8_t version;
    uint8_t method; /* a GwMethod */
    uint8_t element_bytes;
    uint8_t symbol_bits; /* 0, 1, 2, 4 or 8 */
    uint32_t elements;
    uint32_t escapes;
    uint32_t checksum; /* the Adler-32 of the whole header, with zeros in this field */
} GwChunkHead;

/* A difference along one axis. Each element is replaced by its difference from the element `stride` before
 * it, except for the first `stride` elements of every `stride * length`. A length of 0 means no difference. */
typedef struct {
    uint32_t stride;
    uint32_t length;
} GwDifference;

/* The whole header of a chunk whose method is not GW_SHUFFLED. */
typedef struct {
    GwChunkHead head;
    uint64_t base;    /* an integer that is typical of the chunk */
    uint64_t missing; /* the integer of the chunk's missing value minus `base`, or 0 if there is none */
    int32_t parameter;
    GwDifference differences[GW_MOST_DIFFERENCES]; /* in the order in which a decoder undoes them */
    uint32_t stream_bytes[GW_MOST_STREAMS];        /* 0 for a stream that would hold only zeros */
} GwPredictedHeader;
