// Parse: at high effort, splits a segment into literals and matches at a few fixed distances. Each thread
// finds the cheapest parse of its own stretch of 256 bytes, and then overwrites the stretch with that parse.
// One function, `walk`, can then count, measure and write the tokens.
#pragma once
#include "tokens.cuh"

namespace gw {

constexpr u32 STRETCH = GW_SEGMENT_BYTES / GW_BLOCK_THREADS;
constexpr u32 STRIPS = STRETCH / 32;
static_assert(STRETCH < MAX_MATCH && GW_DISTANCES <= 8);

// A segment's bytes in shared memory. Each stretch is preceded by a copy of the eight words before it, so
// that any nine consecutive words can be read from consecutive addresses. One more word of padding keeps the
// lanes in different banks.
struct Stretches {
    static constexpr u32 WORDS = STRETCH / 4, GAP = 9;
    u32 word[GW_BLOCK_THREADS * (WORDS + GAP) + GAP];

    __device__ __forceinline__ void put(u32 index, u32 bytes) {
        const u32 at = index + GAP * (index / WORDS + 1);
        word[at] = bytes;
        if (index % WORDS >= WORDS - 8) word[at + GAP] = bytes;
    }

    __device__ __forceinline__ u32* mine() { return word + threadIdx.x * (WORDS + GAP) + GAP; }

    // Returns nine consecutive words. `index` may be as low as -8, but words before the segment are
    // arbitrary.
    __device__ __forceinline__ const u32* nine_from(int index) const {
        return word + (index + int(GAP * (u32(index + 8) / WORDS + 1)));
    }
};

// The kind of a byte in a parsed stretch. A match's first byte holds its length, its second byte holds the
// index of its distance, and its other bytes are NOTHING. A KindTable has a slot for each kind and value.
enum Kind : u32 { LITERAL, LENGTH, DISTANCE, NOTHING, KINDS };
using KindTable = u32[KINDS][256];

// A price is a number of bits times 16. The lowest four bits of a sum of prices record the choice that led to
// it.
constexpr u32 PRICE_OF_BIT = 16, CHOICE_MASK = 15;

GW_DEVICE u32 extra_bits_of_distance(u32 distance) { return 30 - __clz((distance - 1) | 2); }

// Estimates a match's price, because its two codes depend on the parse. Sizes hardly depend on this estimate.
GW_DEVICE u32 price_of_match(u32 distance) { return (7 + extra_bits_of_distance(distance)) * PRICE_OF_BIT; }

class Parse {
    const u32 bytes;  // the length of this thread's stretch
    const u32 strips;
    // The next three arrays have masks for each strip, in which bit i stands for byte i.
    u32 triples[STRIPS][GW_DISTANCES];  // the bytes that start three repeated bytes in a row
    u32 low_kind[STRIPS], high_kind[STRIPS];
    // Nibble i / 4 of word i % 4 is 0 if a literal is best at byte i, and otherwise 8 plus the best
    // distance's index.
    u32 choices[STRIPS][4];

    __device__ __forceinline__ u32 present(u32 strip) const { return low_bits(bytes - 32 * strip); }

    // Returns a mask of the bytes, in the strip at `position`, that equal the byte `distance` before them.
    GW_DEVICE u32 repeats(const Stretches& plane, const Strip& strip, u32 position, u32 distance) {
        const int from = max(int(position - distance), -32);
        const u32* source = plane.nine_from(from >> 2);
        u32 changed[4] = {};
#pragma unroll
        for (int i = 0; i < 8; i++)
            note_changes(changed, i, strip.word[i] ^ __funnelshift_r(source[i], source[i + 1], 8 * from));
        return ~changed_mask(changed) & ~low_bits(max(-from, 0));
    }

public:
    __device__ __forceinline__ explicit Parse(u32 segment_bytes)
        : bytes(min(segment_bytes - min(segment_bytes, threadIdx.x * STRETCH), STRETCH)),
          strips((bytes + 31) / 32) {}

    // Finds the cheapest way to encode the rest of the stretch from each byte, going from the last byte to
    // the first. A match always runs as far as it can, because cutting a match short hardly ever pays.
    __device__ __forceinline__ void choose(Stretches& plane, const u32 (&distances)[GW_DISTANCES],
                                           const u32 (&price_of_literal)[256]) {
        // The prices of the rest of the stretch, from each of the next two bytes on.
        u32 after_one = 0, after_two = 0;
        u32 price[GW_DISTANCES], by_match[GW_DISTANCES] = {}, later_repeats[GW_DISTANCES] = {};
#pragma unroll
        for (u32 k = 0; k < GW_DISTANCES; k++) price[k] = price_of_match(distances[k]) | __brev(8 | k) >> 28;
#pragma unroll 1
        for (u32 s = strips; s-- > 0;) {
            Strip strip;
#pragma unroll
            for (u32 i = 0; i < 8; i++) strip.word[i] = plane.mine()[8 * s + i];
            u32 triple[GW_DISTANCES];
#pragma unroll
            for (u32 k = 0; k < GW_DISTANCES; k++) {
                const u32 now = repeats(plane, strip, threadIdx.x * STRETCH + 32 * s, distances[k]) & present(s);
                triple[k] = now & __funnelshift_r(now, later_repeats[k], 1) & __funnelshift_r(now, later_repeats[k], 2);
                triples[s][k] = triple[k], later_repeats[k] = now;
            }
            // If this loop were unrolled whole, it would not fit in the instruction cache.
            u32 reversed[4] = {};
#pragma unroll 1
            for (int word = 6; word >= 0; word -= 2) {
                const u32 values[2] = {plane.mine()[8 * s + word], plane.mine()[8 * s + word + 1]};
#pragma unroll
                for (int i = 7; i >= 0; i--) {
                    u32 best = after_one + price_of_literal[__byte_perm(values[i / 4], 0, 0x4440 + i % 4)];
#pragma unroll
                    for (u32 k = 0; k < GW_DISTANCES; k++) {
                        if (triple[k] >> (24 + i) & 1) {
                            best = min(best, by_match[k]);
                        } else {
                            // A match that starts one byte earlier would end after exactly three bytes.
                            by_match[k] = after_two + price[k];
                        }
                    }
                    reversed[i % 4] = __funnelshift_r(reversed[i % 4], best, 4);
                    after_two = after_one, after_one = best & ~CHOICE_MASK;
                }
#pragma unroll
                for (u32 k = 0; k < GW_DISTANCES; k++) triple[k] <<= 8;
            }
#pragma unroll
            for (u32 i = 0; i < 4; i++) choices[s][i] = __brev(reversed[i]);
        }
    }

    // Overwrites the stretch with its parse, following the choices from the first byte. All threads must have
    // finished `choose`.
    __device__ __forceinline__ void overwrite(Stretches& plane) {
        u8* stretch = reinterpret_cast<u8*>(plane.mine());
        u32 at = 0, start = 0, open = 0, earlier_starts = 0;
#pragma unroll 1
        for (u32 s = 0; s < strips; s++) {
            u32 triple[GW_DISTANCES], choice[4], wanted = 0;
#pragma unroll
            for (u32 k = 0; k < GW_DISTANCES; k++) triple[k] = triples[s][k];
#pragma unroll
            for (u32 i = 0; i < 4; i++) choice[i] = choices[s][i], wanted |= (choice[i] & 0x88888888) >> (3 - i);

            u32 covered = low_bits(at) | ~present(s), starts = 0;
            while (open != 0 || (wanted &= ~low_bits(at)) != 0) {
                if (open == 0) {
                    at = __ffs(wanted) - 1, start = 32 * s + at, starts |= 1u << at;
                    open = pick(choice, at % 4) >> (at & 28) & CHOICE_MASK;
                }
                const u32 end = at + trailing_ones(pick(triple, open & 7) >> at) + 2;
                covered |= low_bits(end) & ~low_bits(at);
                if (end == 34) {  // The match ends in the next strip.
                    at = 0;
                    break;
                }
                stretch[start] = 32 * s + end - start - MIN_MATCH, stretch[start + 1] = open & 7;
                at = end, open = 0;
            }
            at -= min(at, 32u);
            low_kind[s] = covered & ~__funnelshift_l(earlier_starts, starts, 1);
            high_kind[s] = covered & ~starts;
            earlier_starts = starts;
        }
    }

    // Calls `visit` with the table's slot for each byte of the parsed stretch, in order. Whole warps must
    // call this.
    template <class Visit>
    __device__ __forceinline__ void walk(Stretches& plane, KindTable& table, Visit visit) const {
        const auto spread = [](u32 mask) { return (mask & 15) * 0x00204081 & 0x01010101; };
        u32* slots = reinterpret_cast<u32*>(table);
#pragma unroll 1
        for (u32 s = 0; s < STRIPS; s++) {
            // If `visit` uses atomics, only this barrier reconverges the lanes that skipped a strip.
            __syncwarp();
            if (s >= strips) continue;
            const u32 low = low_kind[s], high = high_kind[s];
            if ((low & high) == ALL) continue;
#pragma unroll 2
            for (u32 i = 0; i < 8; i++) {
                const u32 values = plane.mine()[8 * s + i], kinds = spread(low >> 4 * i) + 2 * spread(high >> 4 * i);
                const u32 first = __byte_perm(values, kinds, 0x5140), second = __byte_perm(values, kinds, 0x7362);
                visit(slots[first & 0xffff]), visit(slots[first >> 16]);
                visit(slots[second & 0xffff]), visit(slots[second >> 16]);
            }
        }
    }
};

}  // namespace gw
