// The parts of deflate (RFC 1951) that both decoders share: reading bits, block headers and Huffman codes. No
// input can make this code read outside the stream or loop for ever.
#pragma once
#include "code.cuh"

namespace gw {

constexpr u32 THREADS = GW_BLOCK_THREADS;
constexpr u32 LONGEST_CODE = 15, CODE_SPACE = 1 << LONGEST_CODE;
constexpr u32 DISTANCE_SYMBOLS = 30;
constexpr u32 STORED_BLOCK = 0, FIXED_BLOCK = 1, DYNAMIC_BLOCK = 2, BLOCK_HEAD_BITS = 3;

// A stream of `end` bits. The words beyond the end read as zeros.
struct Input {
    const u32* words;
    u32 end;

    __device__ __forceinline__ u32 word(u32 index) const {
        return 32 * index < end ? __ldg(words + index) : 0;
    }

    // Returns the 32 bits from `position` on.
    __device__ __forceinline__ u32 at(u32 position) const {
        return __funnelshift_r(word(position / 32), word(position / 32 + 1), position);
    }
};

// A sequential reader of bits, which loads one word ahead.
struct BitReader {
    Input input;
    u32 position, low, high, ahead;

    __device__ __forceinline__ BitReader(Input input, u32 position)
        : input(input),
          position(position),
          low(input.word(position / 32)),
          high(input.word(position / 32 + 1)),
          ahead(input.word(position / 32 + 2)) {}

    __device__ __forceinline__ u32 peek() const { return __funnelshift_r(low, high, position); }

    // Skips at most 32 bits.
    __device__ __forceinline__ void skip(u32 bits) {
        const u32 before = position;
        position += bits;
        if ((before ^ position) >= 32) low = high, high = ahead, ahead = input.word(position / 32 + 2);
    }
};

// A canonical Huffman code. A `code` here is the stream's next 15 bits, with the first bit as the highest.
template <u32 COUNT>
struct Canonical {
    u32 limit[LONGEST_CODE + 2];  // a code below limit[n] has at most n bits
    u32 base[LONGEST_CODE + 1];
    u32 next[LONGEST_CODE + 1];
    u16 symbols[COUNT];

    // One warp builds the code from the lengths of `count` symbols.
    __device__ __forceinline__ void build(const u8* lengths, u32 count) {
        const u32 lane = lane_id(), shift = LONGEST_CODE - min(lane, LONGEST_CODE);
        if (lane <= LONGEST_CODE) next[lane] = 0;
        __syncwarp();
        for (u32 symbol = lane; symbol < count; symbol += 32)
            if (lengths[symbol] != 0) atomicAdd(&next[lengths[symbol]], 1);
        __syncwarp();
        const u32 codes = lane <= LONGEST_CODE ? next[lane] : 0;
        const u32 end = warp_scan(codes << shift), through = warp_scan(codes);
        if (lane <= LONGEST_CODE)
            limit[lane] = end, base[lane] = through - (end >> shift), next[lane] = through - codes;
        if (lane == 0) limit[LONGEST_CODE + 1] = ALL;
        __syncwarp();
        for (u32 symbol = lane; symbol - lane < count; symbol += 32) {
            const u32 length = symbol < count ? lengths[symbol] : 0;
            const u32 alike = __match_any_sync(ALL, length), place = next[length] + rank_in(alike);
            __syncwarp();
            if (length != 0) symbols[place] = symbol;
            if (alike >> lane == 1) next[length] = place + 1;
            __syncwarp();
        }
    }

    __device__ __forceinline__ bool is_complete(u32 longest = LONGEST_CODE) const {
        return limit[longest] == CODE_SPACE && limit[LONGEST_CODE] == CODE_SPACE;
    }

    // Returns whether zlib accepts the code. An incomplete code must have one symbol of one bit, or no
    // symbol.
    __device__ __forceinline__ bool is_allowed() const {
        return is_complete() || (limit[LONGEST_CODE] == limit[1] && limit[1] < CODE_SPACE);
    }

    // Returns the length of `code`, which must be at least `least`. The result is over LONGEST_CODE if no
    // symbol has this code.
    __device__ __forceinline__ u32 length_of(u32 code, u32 least) const {
        while (code >= limit[least]) least++;
        return least;
    }

    __device__ __forceinline__ u32 symbol_of(u32 code, u32 length) const {
        return symbols[base[length] + (code >> (LONGEST_CODE - length))];
    }

    // Builds a lookup table, with all threads of the block. For each value of the stream's next BITS bits,
    // this calls `store` with the value and with `entry(symbol, length)` for the code that starts the value.
    // The entry is 0 if that code has more than BITS bits.
    template <u32 BITS, class Entry, class Store>
    __device__ __forceinline__ void tabulate(Entry entry, Store store) const {
        constexpr u32 STEP = CODE_SPACE >> BITS;
        const u32 first = __brev(threadIdx.x) >> (32 - LONGEST_CODE);
        u32 length = 1, value = 0, next_symbol = 0;
#pragma unroll 1
        for (u32 code = first; code < first + CODE_SPACE / THREADS; code += STEP) {
            if (code >= next_symbol) {
                length = length_of(code, length);
                value = length <= BITS ? entry(symbol_of(code, length), length) : 0;
                next_symbol = code + (CODE_SPACE >> length);
            }
            store(__brev(code) >> (32 - LONGEST_CODE), value);
        }
    }
};

// Adding LEAVE to a position within a word ends the loop over that word's codes. The loop therefore needs no
// branch for the rare codes that take more work.
constexpr u32 LEAVE = 64;

// The decoded form of a code in the alphabet of literals and lengths. From the lowest bit up, the fields are
// the code's length (4 bits), the number of extra bits (3), a flag for anything but a literal (1), and either
// the literal or the match's least length minus 3.
struct Symbol {
    static constexpr u32 SPECIAL = 0x80, ENDS = 7, INVALID = 6;
    u32 bits;

    static __device__ __forceinline__ u32 of(u32 symbol, u32 length) {
        if (symbol < END_OF_BLOCK) return symbol << 8 | length;
        if (symbol == END_OF_BLOCK || symbol >= SYMBOLS)
            return SPECIAL | (symbol == END_OF_BLOCK ? ENDS : INVALID) << 4 | length;
        const u32 nth = symbol - FIRST_LENGTH, extra = extra_bits_of_symbol(symbol);
        const u32 least = symbol == SYMBOLS - 1 ? MAX_MATCH - MIN_MATCH
                          : nth < 4             ? nth
                                                : (4 + nth % 4) << extra;
        return least << 8 | SPECIAL | extra << 4 | length;
    }

    __device__ __forceinline__ u32 code_bits() const { return bits & 15; }
    __device__ __forceinline__ u32 extra_bits() const { return bits >> 4 & 7; }
    __device__ __forceinline__ bool is_literal() const { return (bits & SPECIAL) == 0; }
    __device__ __forceinline__ u32 literal() const { return bits >> 8; }

    // Returns the length of a match. `stream` starts with the match's code.
    __device__ __forceinline__ u32 match_length(u32 stream) const {
        return MIN_MATCH + (bits >> 8) + (stream >> code_bits() & low_bits(extra_bits()));
    }
};

// The Huffman codes of one deflate block, in shared memory. All threads call these functions together.
struct BlockCodes {
    static constexpr u32 FIXED_LITERALS = 288, FIXED_DISTANCES = 32, LIST_BITS = 7, REPEAT = 16;

    Canonical<FIXED_LITERALS> literals;
    // While the header is read, this holds the code of the header's list of lengths.
    Canonical<FIXED_DISTANCES> distances;
    u16 list_table[1 << LIST_BITS];
    u8 lengths[FIXED_LITERALS + FIXED_DISTANCES];
    u32 header_end;

    __device__ __forceinline__ void build(u32 literal_count, u32 distance_count) {
        if (threadIdx.x / 32 == 0) literals.build(lengths, literal_count);
        if (threadIdx.x / 32 == 1) distances.build(lengths + literal_count, distance_count);
        __syncthreads();
    }

    __device__ __forceinline__ void take_fixed() {
        for (u32 i = threadIdx.x; i < sizeof lengths; i += THREADS)
            lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < FIXED_LITERALS ? 8 : 5;
        __syncthreads();
        build(FIXED_LITERALS, FIXED_DISTANCES);
    }

    // One thread reads `count` code lengths into `lengths`, which must be zeroed. Returns the bit at which
    // they end, or 0 if they are invalid.
    __device__ __forceinline__ u32 read_lengths(Input input, u32 position, u32 count) {
        BitReader words(input, position / 32 * 32);
        u32 done = 0, bit = position % 32, stream = 0, entry = 0;
        while (done < count) {
#pragma unroll 1
            do {
                stream = __funnelshift_r(words.low, words.high, bit);
                entry = list_table[stream % (1 << LIST_BITS)];
                lengths[done++] = entry >> 8, bit += entry % 256;
            } while ((bit < 32) & (done < count));
            if (bit >= LEAVE) {
                const u32 symbol = entry >> 8, extra = symbol == REPEAT ? 2 : symbol == FEW_ZEROS ? 3 : 7;
                const u32 start = done - 1, bits = entry % LEAVE;
                done = start + (symbol == MANY_ZEROS ? 11 : 3) + (stream >> bits & low_bits(extra));
                if (done > count || (symbol == REPEAT && start == 0)) return 0;
                const u32 length = lengths[start] = symbol == REPEAT ? lengths[start - 1] : 0;
#pragma unroll 1
                for (u32 i = start + 1; length != 0 && i < done; i++) lengths[i] = length;
                bit += extra - LEAVE;
            }
            if (bit >= 32) words.skip(32), bit -= 32;
        }
        return words.position + bit;
    }

    // Reads the header that follows a dynamic block's first three bits, and builds the block's codes. Returns
    // the bit at which the data starts, or 0 if the header is invalid.
    __device__ __forceinline__ u32 take_dynamic(Input input, u32 position) {
        constexpr u32 COUNTS_BITS = 14;
        const u32 counts = input.at(position), lane = threadIdx.x;
        const u32 literal_count = FIRST_LENGTH + (counts & 31), distance_count = 1 + (counts >> 5 & 31);
        const u32 given = 4 + (counts >> 10 & 15);
        if (literal_count > SYMBOLS || distance_count > DISTANCE_SYMBOLS) return 0;

        if (lane < 32) {
            if (lane < LIST_SYMBOLS)
                lengths[nth_list_symbol(lane)] =
                    lane < given ? input.at(position + COUNTS_BITS + 3 * lane) & 7 : 0;
            __syncwarp();
            distances.build(lengths, LIST_SYMBOLS);
        }
        __syncthreads();
        if (!distances.is_complete()) return 0;
        distances.tabulate<LIST_BITS>(
            [](u32 symbol, u32 length) { return symbol << 8 | (symbol < REPEAT ? 0 : LEAVE) | length; },
            [&](u32 index, u32 entry) { list_table[index] = entry; });
        for (u32 i = lane; i < sizeof lengths; i += THREADS) lengths[i] = 0;
        __syncthreads();
        if (lane == 0)
            header_end =
                read_lengths(input, position + COUNTS_BITS + 3 * given, literal_count + distance_count);
        __syncthreads();
        if (header_end == 0 || header_end >= input.end || lengths[END_OF_BLOCK] == 0) return 0;
        build(literal_count, distance_count);
        return literals.is_allowed() && distances.is_allowed() ? header_end : 0;
    }
};

// A prefix sum over the threads of a thread block.
struct BlockScan {
    u32 of_warp[WARPS];

    // Returns the sum of `value` over the threads before this one. A barrier must come between two calls.
    __device__ __forceinline__ u32 before(u32 value) {
        const u32 through = warp_scan(value);
        if (lane_id() == 31) of_warp[threadIdx.x / 32] = through;
        __syncthreads();
        u32 sum = through - value;
        for (u32 warp = 0; warp + 1 < WARPS; warp++) sum += warp < threadIdx.x / 32 ? of_warp[warp] : 0;
        return sum;
    }

    __device__ __forceinline__ u32 total() const {
        u32 sum = 0;
        for (u32 share : of_warp) sum += share;
        return sum;
    }
};

}  // namespace gw
