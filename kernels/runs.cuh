// One thread block decodes the literals and runs of one segment.
//
// The stream does not record where each Huffman code starts, but a decoder that starts at a wrong bit soon
// falls into step with the right one. Each thread therefore takes one stretch of the stream, guesses its
// entry (the bit at which its first token starts), and counts the bytes that the stretch decodes to. A thread
// that guessed wrong counts again from where the previous thread ended, until it rejoins its own earlier
// path. After that, every thread knows where to read and where to write.
//
// The threads write only the literals into a buffer of zeros, each as its XOR with the previous literal. A
// running XOR over the buffer then restores the literals, and also fills in the runs.
#pragma once
#include "blocks.cuh"

namespace gw {

constexpr u32 MOST_SEGMENT_UNITS = (GW_SEGMENT_BYTES + GW_SEGMENT_OVERHEAD) / GW_UNIT_BYTES;

GW_DEVICE uint4 load_unit(const uint2* halves, u32 unit) {
    const uint2 low = __ldg(halves + 2 * unit), high = __ldg(halves + 2 * unit + 1);
    return {low.x, low.y, high.x, high.y};
}

// The longest token is a length's code, five extra bits and a distance's code.
constexpr u32 MOST_TOKEN_BITS = MAX_CODE_BITS + 5 + DISTANCE_BITS;
constexpr u32 TOKENS = 1 << MAX_CODE_BITS;

// The stream's next 12 bits select an entry in each of two tables, one for counting and one for writing. Both
// entries have the token's length in bits in their lowest four bits. Both have LEAVE set if the token is
// longer than 12 bits, or if the deflate block stops there.
//
// An entry for counting has the token's decoded bytes from bit 7 up, so that one sum tracks both the position
// and the count. In an entry for writing, bit 7 marks a match, and the high byte holds the literal or the
// match's length minus 3. With LEAVE, the high byte holds the symbol minus 256, and the length is that of the
// Huffman code alone.
constexpr u32 COUNT_SHIFT = 7, IS_MATCH = 0x80;

struct SegmentShared {
    // The output has the same alignment within a unit here as in the chunk, so it needs one more row.
    static constexpr u32 ROWS = GW_SEGMENT_BYTES / GW_UNIT_BYTES / 32 + 1;
    union {
        uint4 units[32 * ROWS];
        u8 bytes[32 * ROWS * GW_UNIT_BYTES];
        // Each word of `paths` and `outcomes` is a count of bytes times 256, plus a bit position within a
        // unit.
        struct {
            u16 table[TOKENS];
            // The last walk's result for each unit of a stretch: the decoded bytes, and the first token's
            // bit.
            u32 paths[MOST_SEGMENT_UNITS / THREADS + 1][THREADS];
            // The result for each entry that was tried: the stretch's decoded bytes, and the next stretch's
            // entry.
            u32 outcomes[MOST_TOKEN_BITS][THREADS];
        } counting;
    };
    u16 table[TOKENS];
    BlockCodes codes;
    BlockScan scan;
    u8 exits[THREADS];
    u32 carries[WARPS];
    u32 first_stop;  // twice the bit at which the deflate block stops, plus 1 unless that is a proper end
};

// The length and the distance that follow the code of a symbol other than a literal. `stream` starts with
// that code.
struct Run {
    u32 bytes, bits;
    bool is_run;

    __device__ __forceinline__ Run(u32 symbol, u32 code_bits, u32 stream) {
        const Symbol token = {Symbol::of(symbol, code_bits)};
        const u32 extra_bits = symbol == END_OF_BLOCK ? 0 : token.extra_bits();
        bytes = token.match_length(stream), bits = extra_bits + DISTANCE_BITS;
        is_run = symbol != END_OF_BLOCK && (stream >> (code_bits + extra_bits) & 1) == 0;
    }

    // Decodes the run from an entry of the table for writing that has LEAVE set.
    __device__ __forceinline__ Run(u32 entry, u32 stream)
        : Run(END_OF_BLOCK + (entry >> 8), entry & 15, stream) {}
};

GW_DEVICE void tabulate_tokens(SegmentShared& shared) {
    const auto store = [&](u32 index, u32 entry) {
        const u32 symbol = entry >> 8, code_bits = entry & 15;
        u32 counting = 1 << COUNT_SHIFT | code_bits;
        if (symbol >= END_OF_BLOCK) {
            const Run run(symbol, code_bits, index);
            const u32 bits = code_bits + run.bits;
            const bool is_settled = run.is_run && bits <= MAX_CODE_BITS;
            counting = is_settled ? run.bytes << COUNT_SHIFT | bits : LEAVE | code_bits;
            entry = IS_MATCH | (is_settled ? (run.bytes - MIN_MATCH) << 8 | bits : entry | LEAVE);
        }
        shared.counting.table[index] = counting, shared.table[index] = entry;
    };
    shared.codes.literals.tabulate<MAX_CODE_BITS>([](u32 symbol, u32 length) { return symbol << 8 | length; },
                                                  store);
}

// The units from `first` to `end`. One thread decodes the tokens that start in them.
struct Stretch {
    const uint2* halves;
    u32 first, end;
};

// Counts the tokens that start in a unit, from bit `tally` of word `first_word` on. Returns the sum of their
// table entries, whose low bits are the position in the next unit. At the end of the deflate block, counting
// goes on as after a run, which spoils only the counts of the threads beyond the end.
GW_DEVICE u32 count_unit(const SegmentShared& shared, uint4 unit, u32 after, u32 tally, u32 first_word) {
    const u32 words[5] = {unit.x, unit.y, unit.z, unit.w, after};
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
        if (i < first_word) continue;
        do {
            u32 stream;
#pragma unroll 1
            do {
                stream = __funnelshift_r(words[i], words[i + 1], tally);
                tally += shared.counting.table[stream % TOKENS];
            } while ((tally & (32 | LEAVE)) == 0);
            if ((tally & LEAVE) == 0) break;
            const Run run(shared.table[stream % TOKENS], stream);
            tally += (run.bytes << COUNT_SHIFT) + run.bits - LEAVE;
        } while ((tally & 32) == 0);
        tally -= 32;
    }
    return tally;
}

struct Counted {
    u32 entry;  // the bit at which the stretch's first token starts
    u32 bytes;
};

// Finds this thread's entry and decoded bytes. The data starts at bit `start` of the first thread's first
// unit.
GW_DEVICE Counted count_bytes(SegmentShared& shared, const Stretch& stretch, u32 start) {
    // If nearly all codes have the same length, paths seldom rejoin, and each round would settle only one
    // more thread. From round PATIENCE on, the threads that are waiting therefore try other entries in
    // advance.
    constexpr u32 PATIENCE = 2, LIKELY_ENTRIES = 9, NO_PATH = 0xff;
    auto& counting = shared.counting;
    const u32 thread = threadIdx.x;
    const bool has_units = stretch.first < stretch.end;
#pragma unroll 1
    for (u32 i = stretch.first; i < stretch.end; i++) counting.paths[i - stretch.first][thread] = NO_PATH;

    // The first thread has only one possible entry, which is recorded as entry 0.
    u32 entry = 0, tried = 0, outcome = 0, path_bytes = 0, path_exit = 0;
    for (u32 round = 0;; round++) {
        const bool is_due = has_units && (tried >> entry & 1) == 0;
        const u32 trial = is_due ? entry : trailing_ones(tried);
        const bool warp_is_due = __any_sync(ALL, is_due);
        if (is_due ||
            (warp_is_due && round >= PATIENCE && has_units && thread > 0 && trial < LIKELY_ENTRIES)) {
            u32 position = thread == 0 ? start % 32 : trial, index = stretch.first;
            uint4 unit = load_unit(stretch.halves, index);
            for (; index < stretch.end; index++) {
                const uint4 next = load_unit(stretch.halves, index + 1);
                u32& path = counting.paths[index - stretch.first][thread];
                const u32 earlier = path;
                if (earlier % 256 == position) break;
                const u32 tally = count_unit(shared, unit, next.x, position,
                                             index == stretch.first && thread == 0 ? start / 32 : 0);
                path = tally >> COUNT_SHIFT << 8 | position,
                path_bytes += (tally >> COUNT_SHIFT) - (earlier >> 8);
                position = tally % 32, unit = next;
            }
            if (index == stretch.end) path_exit = position;
            counting.outcomes[trial][thread] = path_bytes << 8 | path_exit, tried |= 1 << trial;
        }
        if (has_units) outcome = counting.outcomes[entry][thread];
        shared.exits[thread] = outcome;
        __syncthreads();
        const u32 before = entry;
        if (thread > 0 && has_units) entry = shared.exits[thread - 1];
        if (!__syncthreads_or(entry != before)) return {thread == 0 ? start : entry, outcome >> 8};
    }
}

// Writes a stretch's literals from byte `at` on, each as its XOR with the previous literal, and records where
// the deflate block stops. Returns the position of the stretch's first literal, or ALL if it has none.
GW_DEVICE u32 write_literals(SegmentShared& shared, const Stretch& stretch, u32 position, u32 at, u32 end) {
    constexpr u32 STOPPED = 1 << 16;
    u32 first = ALL, last = 0, stop = ALL;
    uint4 unit = stretch.first < stretch.end ? load_unit(stretch.halves, stretch.first) : uint4{};
    for (u32 index = stretch.first; index < stretch.end && at <= end && position < UNIT_BITS; index++) {
        const uint4 next = load_unit(stretch.halves, index + 1);
        const u32 words[5] = {unit.x, unit.y, unit.z, unit.w, next.x};
#pragma unroll
        for (u32 i = 0; i < 4; i++, position -= 32) {
            while (position < 32) {
                u32 stream, entry;
#pragma unroll 1
                do {
                    stream = __funnelshift_r(words[i], words[i + 1], position);
                    entry = shared.table[stream % TOKENS];
                    position += entry % IS_MATCH;
                    const bool is_literal = (entry & IS_MATCH) == 0;
                    if (is_literal & (at < end)) shared.bytes[at] = entry >> 8 ^ last;
                    first = is_literal ? min(first, at) : first, last = is_literal ? entry >> 8 : last;
                    at += is_literal ? 1 : (entry >> 8) + MIN_MATCH;
                } while (position < 32);
                if (position < LEAVE) break;
                position -= LEAVE, at -= (entry >> 8) + MIN_MATCH;
                const Run run(entry, stream);
                if (run.is_run) {
                    position += run.bits, at += run.bytes;
                } else {
                    const bool is_proper = entry >> 8 == 0 && at == end;
                    stop = 2 * (index * UNIT_BITS + 32 * i + position) + !is_proper;
                    position = STOPPED;
                }
            }
        }
        unit = next;
    }
    // An atomic inside the loops would make the lanes yield, and they would not reconverge.
    if (stop != ALL) atomicMin(&shared.first_stop, stop);

    // The first literal was XORed with 0. This corrects it to use the last literal of an earlier thread.
    const u32 writers = __ballot_sync(ALL, first != ALL), earlier = writers & low_bits(lane_id());
    u32 before = __shfl_sync(ALL, last, 31 - __clz(earlier | 1));
    if (lane_id() == 31u - __clz(writers | 1)) shared.carries[threadIdx.x / 32] = writers ? last : ALL;
    __syncthreads();
    if (earlier == 0) {
        before = 0;
        for (u32 warp = 0; warp < threadIdx.x / 32; warp++)
            if (shared.carries[warp] != ALL) before = shared.carries[warp];
    }
    if (first < end) shared.bytes[first] ^= before;
    return first;
}

}  // namespace gw
