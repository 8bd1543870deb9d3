// Shuffle: turns elements into byte planes, and hands each lane 32 consecutive bytes of a plane.
#pragma once
#include "numbers.cuh"

namespace gw {

// The number of rows that are loaded at once, which is as many as fit in 32 registers.
template <int W>
constexpr u32 ROWS_PER_LOAD = W < 8 ? PIECE_ROWS : PIECE_ROWS / 2;

// Transposes four words as a 4 x 4 matrix of bytes.
GW_DEVICE void transpose(u32 a, u32 b, u32 c, u32 d, u32* out) {
    const u32 ab_low = __byte_perm(a, b, 0x5140), ab_high = __byte_perm(a, b, 0x7362);
    const u32 cd_low = __byte_perm(c, d, 0x5140), cd_high = __byte_perm(c, d, 0x7362);
    out[0] = __byte_perm(ab_low, cd_low, 0x5410);
    out[1] = __byte_perm(ab_low, cd_low, 0x7632);
    out[2] = __byte_perm(ab_high, cd_high, 0x5410);
    out[3] = __byte_perm(ab_high, cd_high, 0x7632);
}

// `planes[p]` becomes byte p of each of the quad's four elements.
template <int W>
GW_DEVICE void split_planes(const Quad<W>& quad, u32 (&planes)[W]) {
    const u32* w = quad.word;
    if constexpr (W == 1) {
        planes[0] = w[0];
    } else if constexpr (W == 2) {
        planes[0] = __byte_perm(w[0], w[1], 0x6420);
        planes[1] = __byte_perm(w[0], w[1], 0x7531);
    } else if constexpr (W == 4) {
        transpose(w[0], w[1], w[2], w[3], planes);
    } else {
        transpose(w[0], w[2], w[4], w[6], planes);
        transpose(w[1], w[3], w[5], w[7], planes + 4);
    }
}

// Loads rows of the piece at `start`, from `first_row` on, as `rows[row][plane]`.
template <int W, class Numbers>
GW_DEVICE void load_rows(const Tile<W>& tile, Numbers& numbers, u32 start, u32 first_row, u32 (&rows)[ROWS_PER_LOAD<W>][W]) {
    Quad<W> quads[ROWS_PER_LOAD<W>];
    const u32 first = start + first_row * ROW + 4 * lane_id();
    tile.load(quads, first, ROW, start + PIECE);
    numbers.take(tile, quads, first, ROW);
#pragma unroll
    for (u32 i = 0; i < ROWS_PER_LOAD<W>; i++) split_planes(quads[i], rows[i]);
}

// A lane's 32 consecutive bytes of a plane.
struct Strip {
    u32 word[8];
};

// One plane of a piece in shared memory, which is written by rows and read by strips. Odd rows have their
// 16-byte units swapped in pairs, so that neither access has a bank conflict.
struct alignas(16) PlaneBuffer {
    u32 word[PIECE / 4];

    __device__ __forceinline__ void put_row(u32 row, u32 bytes) {
        word[row * 32 + (lane_id() ^ row % 2 * 4)] = bytes;
    }

    __device__ __forceinline__ Strip strip() const {
        const uint4* units = reinterpret_cast<const uint4*>(word);
        const u32 unit = 2 * lane_id() + lane_id() / 4 % 2;
        const uint4 a = units[unit], b = units[unit ^ 1];
        return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
    }

    // Returns one byte of this lane's strip, for an `index` that is only known at run time.
    __device__ __forceinline__ u32 byte(u32 index) const {
        return reinterpret_cast<const u8*>(word)[(32 * lane_id() + lane_id() / 4 % 2 * 16) ^ index];
    }
};

}  // namespace gw
