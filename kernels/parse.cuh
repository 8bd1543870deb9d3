// Parse: for high effort, splits a segment into literals and matches at a few fixed distances.
// Each thread finds the cheapest parse of its own stretch of 256 bytes, and then overwrites the
// stretch with it, so that one walk serves to count, to measure and to write the tokens.
#pragma once
#include "tokens.cuh"

namespace gw {

constexpr u32 STRETCH = GW_SEGMENT_BYTES / GW_BLOCK_THREADS;
constexpr u32 STRIPS = STRETCH / 32;
static_assert(STRETCH < MAX_MATCH && GW_DISTANCES <= 8);

// A segment's bytes in shared memory. Each stretch has a copy of the eight words before it, so that
// any nine words can be read in a row. One more word keeps the lanes in different banks.
struct Stretches {
    static constexpr u32 WORDS = STRETCH / 4, GAP = 9;
    u32 word[GW_BLOCK_THREADS * (WORDS + GAP) + GAP];

    __device__ __forceinline__ void put(u32 index, u32 bytes) {
        const u32 at = index + GAP * (index / WORDS + 1);
        word[at] = bytes;
        if (index % WORDS >= WORDS - 8) word[at + GAP] = bytes;
    }

    __device__ __forceinline__ u32* mine() { return word + threadIdx.x * (WORDS + GAP) + GAP; }

    // `index` may be as low as -8. What lies before the segment is arbitrary.
    __device__ __forceinline__ const u32* nine_from(int index) const {
        return word + (index + int(GAP * (u32(index + 8) / WORDS + 1)));
    }
};

// What a byte of a parsed stretch is. A match has its length in its first byte, and which of the
// distances it has in its second. A table has a slot for each kind and value.
enum Kind : u32 { LITERAL, LENGTH, DISTANCE, NOTHING, KINDS };
using KindTable = u32[KINDS][256];

// The lowest four bits of a price tell which choice led to a sum.
constexpr u32 PRICE_OF_BIT = 16, CHOICE_MASK = 15;

GW_DEVICE u32 extra_bits_of_distance(u32 distance) { return 30 - __clz((distance - 1) | 2); }

// The two codes of a match are not known until the parse is. Sizes hardly depend on this estimate.
GW_DEVICE u32 price_of_match(u32 distance) { return (7 + extra_bits_of_distance(distance)) * PRICE_OF_BIT; }

class Parse {
    const u32 bytes;  // of this thread's stretch
    const u32 strips;
    // For each strip, with bit i for its byte i:
    u32 triples[STRIPS][GW_DISTANCES];  // where three bytes in a row repeat
    u32 low_kind[STRIPS], high_kind[STRIPS];
    // Nibble i / 4 of word i % 4 is 0 if a literal is best at byte i, or 8 and the best distance.
    u32 choices[STRIPS][4];

    __device__ __forceinline__ u32 present(u32 strip) const { return low_bits(bytes - 32 * strip); }

    // The bytes of the strip at `position` that equal those `distance` before them.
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

    // From the last byte to the first, finds the cheapest way to go on from each. A match runs as
    // far as it can: to cut one short hardly ever pays.
    __device__ __forceinline__ void choose(Stretches& plane, const u32 (&distances)[GW_DISTANCES],
                                           const u32 (&price_of_literal)[256]) {
        u32 after_one = 0, after_two = 0;  // the prices of going on from the next two bytes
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
            // Unrolled whole, this would not stay in the instruction cache.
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
                            // A match that starts a byte earlier would end after its three.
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

    // Follows the choices from the first byte. Other threads must have finished choosing.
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
                if (end == 34) {  // The next strip has its end.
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

    // Calls `visit` with the slot of each byte of the parsed stretch, in order. Whole warps call this.
    template <class Visit>
    __device__ __forceinline__ void walk(Stretches& plane, KindTable& table, Visit visit) const {
        const auto spread = [](u32 mask) { return (mask & 15) * 0x00204081 & 0x01010101; };
        u32* slots = reinterpret_cast<u32*>(table);
#pragma unroll 1
        for (u32 s = 0; s < STRIPS; s++) {
            // Where `visit` is atomic, nothing else brings back the lanes that skipped a strip.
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
