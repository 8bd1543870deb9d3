// Checksum: Adler-32 (RFC 1950) of the shuffled chunk, from sums that can be taken in any order.
// For n bytes, a = 1 + sum(byte) and b = n * a - sum(position * byte), modulo 65521.
#pragma once
#include "shuffle.cuh"

namespace gw {

constexpr u32 ADLER_MODULUS = 65521;

// One lane's sums over a tile. A byte's position is the sum of four offsets: those of its plane, its row, its
// quad and its place in the quad. The offsets are weighted separately, which keeps the weights small enough
// for `dp4a`.
template <int W>
struct AdlerSums {
    u32 of_plane[W] = {};
    u32 by_row = 0;
    u32 by_place = 0;

    // Adds one quad. `row` counts from this warp's first row in the tile, and is below 256.
    __device__ __forceinline__ void add(const u32 (&planes)[W], u32 row) {
#pragma unroll
        for (int p = 0; p < W; p++) {
            of_plane[p] = __dp4a(planes[p], 0x01010101u, of_plane[p]);
            by_row = __dp4a(planes[p], row * 0x01010101u, by_row);
            by_place = __dp4a(planes[p], 0x03020100u, by_place);
        }
    }

    // Returns the whole warp's sums. `start` is the element of the chunk at which the warp's first row
    // starts.
    __device__ __forceinline__ GwSums finish(u32 first_plane, u32 chunk_elements, u32 start) const {
        u32 bytes = 0, by_plane = 0;
#pragma unroll
        for (u32 p = 0; p < W; p++) bytes += of_plane[p], by_plane += (first_plane + p) * of_plane[p];
        const u64 weighted = u64(by_plane) * chunk_elements + u64(by_row) * ROW +
                             u64(bytes) * (start + 4 * lane_id()) + by_place;
        return {warp_sum(bytes) % ADLER_MODULUS, warp_sum(u32(weighted % ADLER_MODULUS)) % ADLER_MODULUS};
    }
};

// One warp combines `count` shares into the checksum of a chunk of `chunk_bytes`.
GW_DEVICE u32 combine_adler(const GwSums* shares, u32 count, u32 chunk_bytes) {
    u32 bytes = 0, weighted = 0;
    for (u32 i = lane_id(); i < count; i += 32) {
        bytes = (bytes + shares[i].bytes) % ADLER_MODULUS;
        weighted = (weighted + shares[i].weighted) % ADLER_MODULUS;
    }
    const u32 a = (1 + warp_sum(bytes)) % ADLER_MODULUS;
    weighted = warp_sum(weighted) % ADLER_MODULUS;
    const u32 b = (chunk_bytes % ADLER_MODULUS * a + ADLER_MODULUS - weighted) % ADLER_MODULUS;
    return b << 16 | a;
}

}  // namespace gw
