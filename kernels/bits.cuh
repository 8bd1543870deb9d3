// Bits: the warps of a thread block append their pieces' tokens to a segment, in order and with no gaps. Each
// warp assembles its piece in its `stage`, a staging buffer in shared memory, and copies whole units from
// there.
#pragma once
#include "code.cuh"

namespace gw {

// The most units that a piece takes in the staging buffer, with the unit that it starts in and one to spare.
constexpr u32 STAGE_UNITS = PIECE * MAX_CODE_BITS / UNIT_BITS + 1;

// Writes one lane's tokens to the staging buffer, from the last token to the first. In that order, one left
// shift both makes space for a token and takes the token from the top of its word.
//
// Each word of the buffer is stored by the lane that holds the word's first bit. Lanes that start later in
// the word add their bits in `finish`.
class LaneWriter {
    FallingCursor next;  // the next word to be stored
    u32 window;          // the 32 bits that follow the current position
    u32 backwards;       // the negated current position, of which only the low bits are valid

public:
    __device__ __forceinline__ LaneWriter(u32* stage, u32 end)
        : next(stage + (int(end - 1) >> 5)), window(0), backwards(-end) {}

    // The two tokens must have fewer than 32 bits together.
    __device__ __forceinline__ void prepend(u32 first, u32 second) {
        const u32 lengths = first + second;
        const u32 pushed_out = __funnelshift_l(window, 0, lengths);
        window = __funnelshift_l(first, __funnelshift_l(second, window, second), first);
        const u32 moved = backwards + lengths;
        next.store_if((moved ^ backwards) & 32, __funnelshift_r(window, pushed_out, moved));
        backwards = moved;
    }

    __device__ __forceinline__ void finish() {
        __syncwarp();
        const u32 rest = __funnelshift_r(0, window, backwards);
        if (rest != 0) atomicOr(next.word(), rest);
        __syncwarp();
    }
};

// Places a warp's pieces in their segments, and copies them from the staging buffer to the output.
//
// Each unit of the output is stored whole by the piece that holds the unit's first bit. A piece that starts
// later in the unit must add its bits after that store, so the writer keeps those bits until the next
// barrier.
class PieceWriter {
    uint4* stage;
    // Each warp's count of bits. There are two sets, so that one barrier for each piece is enough.
    u16 (*piece_bits)[WARPS];
    u32 warp;
    u32 turn = 0;
    u32 start = 0;  // the start of the current piece, in bits from the start of its segment
    u32 end = 0;    // the end of the current piece, in bits from the start of the staging buffer
    u32 kept_bits = 0;
    u32* kept_for = nullptr;

public:
    __device__ __forceinline__ PieceWriter(uint4* stage, u16 (*piece_bits)[WARPS], u32 warp)
        : stage(stage), piece_bits(piece_bits), warp(warp) {}

    // Starts a piece. Every thread of the block calls this with the sum of its tokens. On entry, `position`
    // is the bit of the segment at which the round starts. On return, it is the bit at which the round ends.
    __device__ __forceinline__ LaneWriter begin(u32 token_sum, u32& position) {
        static_assert(WARPS == 4, "the four counts are read as two words");
        const u32 lane = lane_id();
        const u32 lane_end = warp_scan(token_sum & LENGTH_SUM_MASK);
        if (lane == 31) piece_bits[turn][warp] = lane_end;
        barrier();

        const uint2 counts = *reinterpret_cast<const uint2*>(piece_bits[turn]);
        turn ^= 1;
        const auto after = [&](u32 warps) {
            return __dp2a_hi(counts.y, warps, __dp2a_lo(counts.x, warps, position));
        };
        start = after(0x00010101u >> 8 * (3 - warp));
        end = after(0x01010101u >> 8 * (3 - warp)) - start / UNIT_BITS * UNIT_BITS;
        position = after(0x01010101u);

        // Only the first and last units have words that no lane stores.
        if (lane == 0) stage[0] = stage[end / UNIT_BITS] = {};
        __syncwarp();
        return LaneWriter(reinterpret_cast<u32*>(stage), start % UNIT_BITS + lane_end);
    }

    __device__ __forceinline__ void finish(LaneWriter& writer, uint4* segment) {
        writer.finish();
        const u32 lane = lane_id();
        const bool shares_unit = start % UNIT_BITS != 0;
        uint4* units = segment + start / UNIT_BITS;
        kept_for = reinterpret_cast<u32*>(units) + lane;
        if (shares_unit && lane < 4) kept_bits = reinterpret_cast<const u32*>(stage)[lane];
#pragma unroll 1
        for (u32 unit = shares_unit + lane; unit * UNIT_BITS < end; unit += 32)
            __stcs(&units[unit], stage[unit]);
        __syncwarp();
    }

    // Synchronises the thread block, and then writes the bits that `finish` kept back.
    __device__ __forceinline__ void barrier() {
        __syncthreads();
        if (kept_bits != 0) atomicOr(kept_for, kept_bits);
        kept_bits = 0;
    }
};

}  // namespace gw
