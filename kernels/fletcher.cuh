// HDF5's Fletcher-32, over big-endian 16-bit words. An odd last byte is the high half of a word. The first
// sum adds the words. The second sum weights each word by the number of words from there to the end, so any
// thread can add any byte, given the byte's position and the stream's length.
#pragma once
#include "warp.cuh"

namespace gw {

constexpr u32 FLETCHER_MODULUS = 65535, FLETCHER_BYTES = 4;

// Reduces a sum as HDF5 does, which gives 0 only for 0.
template <class Sum>
GW_DEVICE u32 fletcher_reduced(Sum sum) { return sum == 0 ? 0 : u32((sum - 1) % FLETCHER_MODULUS) + 1; }

class Fletcher {
    u32 length_in_words;
    u64 words = 0, weighted = 0;

public:
    __device__ __forceinline__ explicit Fletcher(u32 length) : length_in_words((length + 1) / 2) {}

    // Adds some bytes whose sum is `bytes`. Each byte lies k words after position `at`, for some whole k, and
    // `moment` is the sum of each byte times its k.
    __device__ __forceinline__ void add(u32 at, u32 bytes, u64 moment = 0) {
        const u32 shift = at % 2 ? 0 : 8;
        words += u64(bytes) << shift;
        weighted += (u64(bytes) * (length_in_words - at / 2) - moment) << shift;
    }

    __device__ __forceinline__ void add(const GwFletcher& share) {
        words += share.words, weighted += share.weighted;
    }

    // Keeps the second sum from overflowing, for a thread that adds many bytes. 2^32 is 1 in this modulus.
    __device__ __forceinline__ void fold() { weighted = (weighted >> 32) + u32(weighted); }

    __device__ __forceinline__ GwFletcher of_warp() const {
        return {warp_sum(fletcher_reduced(words)), warp_sum(fletcher_reduced(weighted))};
    }
};

GW_DEVICE u32 fletcher32(const GwFletcher& sums) {
    return fletcher_reduced(sums.weighted) << 16 | fletcher_reduced(sums.words);
}

}  // namespace gw
