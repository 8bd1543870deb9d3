// What the encoder and the decoder both need in order to work on arrays of elements.
#pragma once
#include <stdlib.h>

#include <algorithm>

#include "../kernels/float_environment.h"
#include "../kernels/predictor.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the codec needs a little-endian machine");
static_assert(sizeof(GwChunkHead) == 16 && sizeof(GwPredictedHeader) == 96);

namespace gw {

// The number of elements that go through several loops together, while they are in the first-level cache.
constexpr size_t TILE = 1024;

template <int W>
using Unsigned = std::conditional_t<W <= 2, std::conditional_t<W == 1, uint8_t, uint16_t>,
                                    std::conditional_t<W == 4, uint32_t, uint64_t>>;

template <int W>
inline Unsigned<W> load(const uint8_t* array, size_t index) {
    Unsigned<W> value;
    memcpy(&value, array + index * W, W);
    return value;
}

template <int W>
inline void store(uint8_t* array, size_t index, Unsigned<W> value) {
    memcpy(array + index * W, &value, W);
}

// Calls `work` with `width` as a compile-time constant if it is 1, 2, 4 or 8, and returns whether it is.
template <class Work>
inline bool with_width(uint32_t width, Work work) {
    switch (width) {
        case 1:
            work(std::integral_constant<int, 1>());
            return true;
        case 2:
            work(std::integral_constant<int, 2>());
            return true;
        case 4:
            work(std::integral_constant<int, 4>());
            return true;
        case 8:
            work(std::integral_constant<int, 8>());
            return true;
        default:
            return false;
    }
}

// Calls `visit` with the position of each of the first `count` symbols of a tile that equals `wanted`.
template <class Visit>
inline void for_each_symbol(const uint8_t (&symbols)[TILE], size_t count, uint8_t wanted, Visit visit) {
    uint8_t flags[TILE];
    for (size_t i = 0; i < TILE; i++) flags[i] = symbols[i] == wanted;
    memset(flags + count, 0, TILE - count);
    for (size_t first = 0; first < count; first += 64) {
        // The multiplication gathers eight flags in the top byte.
        uint64_t mask = 0;
        for (int i = 0; i < 8; i++) mask |= load<8>(flags + first, i) * 0x0102040810204080 >> 56 << 8 * i;
        for (; mask != 0; mask &= mask - 1) visit(first + __builtin_ctzll(mask));
    }
}

// Memory that is freed at the end of its scope. `bytes` is null if there was none to be had.
struct Scratch {
    uint8_t* const bytes;

    explicit Scratch(size_t size) : bytes(static_cast<uint8_t*>(malloc(size + 1))) {}
    Scratch(const Scratch&) = delete;
    ~Scratch() { free(bytes); }
};

}  // namespace gw
