// zlib streams (RFC 1950 and RFC 1951), without zlib. deflate.cpp writes them and inflate.cpp reads them.
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

namespace gw {

// Writes a stream of `planes` planes of `plane_bytes` bytes each, which get Huffman codes of their own.
// Returns its size, or 0 if it does not fit in `capacity`. If `stream` is null, the stream is only measured.
size_t deflate(const uint8_t* data, size_t planes, size_t plane_bytes, uint8_t* stream, size_t capacity);

// Reads a stream that must have exactly `stream_bytes` bytes and hold exactly `bytes`. Returns null, or what
// is wrong with the chunk.
const char* inflate(const uint8_t* stream, size_t stream_bytes, uint8_t* data, size_t bytes);

uint32_t adler32(const uint8_t* data, size_t bytes);

constexpr uint32_t END_OF_BLOCK = 256, LITERAL_LENGTH_SYMBOLS = 286, LONGEST_CODE = 15, LONGEST_MATCH = 258;
constexpr uint32_t STORED_BLOCK = 0, FIXED_BLOCK = 1, DYNAMIC_BLOCK = 2;
constexpr uint8_t CODE_LENGTH_ORDER[19] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};

// Returns the number of extra bits after the symbol of a match's length.
inline uint32_t length_extra_bits(uint32_t symbol) {
    return symbol < 265 || symbol == 285 ? 0 : (symbol - 261) / 4;
}

inline uint64_t load64(const uint8_t* bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

// Reverses the low `bits` bits of `code`, since Huffman codes are stored with their highest bit first.
inline uint32_t reversed(uint32_t code, uint32_t bits) {
    code = (code & 0x5555) << 1 | (code >> 1 & 0x5555);
    code = (code & 0x3333) << 2 | (code >> 2 & 0x3333);
    code = (code & 0x0f0f) << 4 | (code >> 4 & 0x0f0f);
    return ((code & 0xff) << 8 | code >> 8) >> (16 - bits);
}

}  // namespace gw
