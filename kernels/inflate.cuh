// One thread block decodes any zlib or gzip stream, or any single deflate block.
//
// The deflate blocks are decoded one after another, each in rounds. In a round, every thread counts the
// decoded bytes in a stretch of bits. As in runs.cuh, a thread counts again until it starts where the
// previous thread ends. The round's output then goes through a window that has one cell for each byte. A cell
// holds either a literal or the distance to the byte that it repeats, and following the distances turns every
// cell into a literal.
#pragma once
#include "blocks.cuh"
#include "checks.cuh"

namespace gw {

constexpr u32 LITERAL_TABLE_BITS = 11, DISTANCE_TABLE_BITS = 8;
// An odd number of words spreads the threads over the cache's banks.
constexpr u32 STRETCH_BITS = 17 * 32;
constexpr u32 WINDOW = 16384;
// A cell with these bits set has a literal in its low byte. A cell of 0 continues the match in the previous
// cell, and any other value is a distance.
constexpr u32 LITERAL_CELL = 0xff00;

struct InflateShared {
    union {
        u16 cells[WINDOW];
        uint4 cell_units[WINDOW / 8];
        u32 crc_table[256];
    };
    u16 literal_table[1 << LITERAL_TABLE_BITS];
    u16 distance_table[1 << DISTANCE_TABLE_BITS];
    BlockCodes codes;
    BlockScan scan;
    u32 exits[THREADS];
    u32 stopped[WARPS];  // each warp's ballot of the threads that have stopped
    u32 sums[2];
};

// A decoded token. `bytes` is 0 where the deflate block stops, and `cell` then says why.
struct Token {
    u32 bytes, cell;
};

GW_DEVICE u32 literal_entry(u32 symbol, u32 length) { return Symbol::of(symbol, length); }
GW_DEVICE u32 distance_entry(u32 symbol, u32 length) { return symbol << 4 | length; }

// Returns a table's entry for the code that `stream` starts with, or 0 if there is no such code.
template <u32 BITS, class Code, class Entry>
GW_DEVICE u32 look_up(const u16* table, const Code& canonical, u32 stream, Entry entry) {
    const u32 found = table[stream % (1 << BITS)];
    if (found != 0) return found;
    const u32 code = __brev(stream) >> (32 - LONGEST_CODE), length = canonical.length_of(code, BITS + 1);
    return length <= LONGEST_CODE ? entry(canonical.symbol_of(code, length), length) : 0;
}

GW_DEVICE Token next_token(const InflateShared& shared, BitReader& reader) {
    u32 stream = reader.peek();
    const Symbol decoded = {
        look_up<LITERAL_TABLE_BITS>(shared.literal_table, shared.codes.literals, stream, literal_entry)};
    if (decoded.bits == 0) return {0, Symbol::INVALID};
    const bool stops = decoded.extra_bits() >= Symbol::INVALID;
    reader.skip(decoded.code_bits() + (stops ? 0 : decoded.extra_bits()));
    if (decoded.is_literal()) return {1, LITERAL_CELL | decoded.literal()};
    if (stops) return {0, decoded.extra_bits()};
    const u32 bytes = decoded.match_length(stream);

    stream = reader.peek();
    const u32 entry =
        look_up<DISTANCE_TABLE_BITS>(shared.distance_table, shared.codes.distances, stream, distance_entry);
    const u32 symbol = entry >> 4, bits = entry & 15, extra = max(symbol / 2, 1u) - 1;
    if (entry == 0 || symbol >= DISTANCE_SYMBOLS) return {0, Symbol::INVALID};
    reader.skip(bits + extra);
    return {bytes,
            1 + (symbol < 2 ? symbol : (2 + symbol % 2) << extra) + (stream >> bits & low_bits(extra))};
}

// Returns the lowest thread in the ballots of all warps, or THREADS if the ballots are empty.
GW_DEVICE u32 first_in(const u32 (&ballots)[WARPS]) {
    for (u32 warp = 0; warp < WARPS; warp++)
        if (ballots[warp] != 0) return 32 * warp + __ffs(ballots[warp]) - 1;
    return THREADS;
}

// The decoder of one stream. All threads hold the same values in it, and call its functions together.
class Inflater {
    InflateShared& shared;
    const Input input;
    u8* const output;
    const u32 capacity;
    u32 position, written = 0;

    // Turns the `count` cells that start at byte `written` into bytes of the output. Returns false if a
    // match reaches back beyond the start of the output.
    __device__ __forceinline__ bool resolve(u32 count) {
        constexpr u32 IN_FLIGHT = 4;
        const u32 lane = lane_id();
        bool is_too_far = false;
        // First, each warp resolves its rows of 32 cells, except for distances to earlier rows in the window.
        for (u32 first = threadIdx.x; first - lane < count; first += IN_FLIGHT * THREADS) {
            u32 cells[IN_FLIGHT];
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; i++) {
                const u32 at = first + i * THREADS, own = at < count ? shared.cells[at] : LITERAL_CELL;
                const u32 starts = __ballot_sync(ALL, own != 0) & low_bits(lane + 1);
                const u32 cell = __shfl_sync(ALL, own, 31 - __clz(starts));
                const bool is_outside = cell < LITERAL_CELL && cell > at;
                is_too_far |= is_outside && cell > written + at;
                cells[i] = is_outside ? LITERAL_CELL | output[max(written + at, cell) - cell] : cell;
            }
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; i++) {
                u32 cell = cells[i];
                while (__any_sync(ALL, cell <= lane)) {
                    const u32 other = __shfl_sync(ALL, cell, lane - cell);
                    if (cell <= lane) cell = other >= LITERAL_CELL ? other : cell + other;
                }
                shared.cells[first + i * THREADS] = cell;
            }
        }
        if (__syncthreads_or(is_too_far)) return false;

        // Then the thread block goes through the window in order, so that no chain of distances is long.
        for (u32 first = threadIdx.x; first - threadIdx.x < count; first += 2 * THREADS) {
            u32 cells[2];
#pragma unroll
            for (u32 i = 0; i < 2; i++) {
                u32 at = first + i * THREADS;
                for (cells[i] = at < count ? shared.cells[at] : LITERAL_CELL; cells[i] < LITERAL_CELL;)
                    cells[i] = shared.cells[at -= cells[i]];
            }
            __syncthreads();
#pragma unroll
            for (u32 i = 0; i < 2; i++) {
                const u32 at = first + i * THREADS;
                if (at < count) shared.cells[at] = cells[i], output[written + at] = cells[i];
            }
            __syncthreads();
        }
        written += count;
        return true;
    }

    // Writes the `total` bytes of a round, of which this thread has the bytes from `at` to `end`.
    __device__ __forceinline__ bool write_round(BitReader reader, u32 at, u32 end, u32 total) {
        Token token = {};
        for (u32 base = 0; base < total; base += WINDOW) {
            const u32 count = min(total - base, WINDOW);
            for (u32 unit = threadIdx.x; 8 * unit < count; unit += THREADS) shared.cell_units[unit] = {};
            __syncthreads();
            while (at < min(end, base + count)) {
                if (token.bytes == 0) token = next_token(shared, reader);
                // A match is written again at the start of each row that it reaches.
                const u32 step = min(token.bytes, 32 - at % 32);
                shared.cells[at - base] = token.cell;
                at += step, token.bytes -= step;
            }
            __syncthreads();
            if (!resolve(count)) return false;
        }
        return true;
    }

    // Decodes the data of a deflate block whose codes are built.
    __device__ __forceinline__ bool take_coded() {
        shared.codes.literals.tabulate<LITERAL_TABLE_BITS>(
            literal_entry, [&](u32 index, u32 entry) { shared.literal_table[index] = entry; });
        shared.codes.distances.tabulate<DISTANCE_TABLE_BITS>(
            distance_entry, [&](u32 index, u32 entry) { shared.distance_table[index] = entry; });
        for (;;) {
            __syncthreads();
            const u32 end = position + (threadIdx.x + 1) * STRETCH_BITS;
            u32 entry = end - STRETCH_BITS, bytes = 0, stop = 0, first_stopped;
            for (bool is_due = true;;) {
                if (is_due) {
                    BitReader reader(input, entry);
                    for (bytes = stop = 0; stop == 0 && reader.position < end;) {
                        const Token token = next_token(shared, reader);
                        bytes += token.bytes;
                        stop = reader.position > input.end ? Symbol::INVALID
                               : token.bytes == 0          ? token.cell
                                                           : 0;
                    }
                    shared.exits[threadIdx.x] = stop == Symbol::INVALID ? 0 : reader.position;
                }
                const u32 stopped = __ballot_sync(ALL, stop != 0);
                if (lane_id() == 0) shared.stopped[threadIdx.x / 32] = stopped;
                __syncthreads();
                // A thread that has stopped may only have guessed wrong, so the next thread keeps its own
                // guess.
                const u32 before = threadIdx.x - 1;
                is_due = threadIdx.x > 0 && (shared.stopped[before / 32] >> before % 32 & 1) == 0 &&
                         shared.exits[before] != entry;
                if (is_due) entry = shared.exits[before];
                first_stopped = first_in(shared.stopped);
                if (!__syncthreads_or(is_due && threadIdx.x <= first_stopped)) break;
            }

            position = shared.exits[min(first_stopped, THREADS - 1)];
            if (threadIdx.x > first_stopped) bytes = 0;
            const u32 at = shared.scan.before(bytes), total = shared.scan.total();
            if (position == 0 || total > capacity - written) return false;
            if (!write_round({input, entry}, at, at + bytes, total)) return false;
            if (first_stopped < THREADS) return true;
        }
    }

    __device__ __forceinline__ bool take_stored() {
        position = (position + 7) / 8 * 8 + 32;
        const u32 lengths = input.at(position - 32), bytes = lengths & 0xffff;
        if (lengths >> 16 != (bytes ^ 0xffff) || position + 8 * bytes > input.end || bytes > capacity - written)
            return false;
        const u8* from = reinterpret_cast<const u8*>(input.words) + position / 8;
        constexpr u32 IN_FLIGHT = 16;
        for (u32 first = threadIdx.x; first < bytes; first += IN_FLIGHT * THREADS) {
            u8 loaded[IN_FLIGHT];
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; i++) loaded[i] = __ldg(from + min(first + i * THREADS, bytes - 1));
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; i++)
                if (first + i * THREADS < bytes) output[written + first + i * THREADS] = loaded[i];
        }
        position += 8 * bytes, written += bytes;
        return true;
    }

    __device__ __forceinline__ bool take_block(u32 head) {
        const u32 type = head >> 1 & 3;
        if (type == STORED_BLOCK) return take_stored();
        if (type == FIXED_BLOCK) {
            // Our own streams have many empty fixed-code blocks, which need no tables.
            if ((head & low_bits(EMPTY_BLOCK_BITS)) >> BLOCK_HEAD_BITS == 0)
                return position += EMPTY_BLOCK_BITS - BLOCK_HEAD_BITS, true;
            __syncthreads();
            shared.codes.take_fixed();
        } else {
            __syncthreads();
            position = type == DYNAMIC_BLOCK ? shared.codes.take_dynamic(input, position) : 0;
        }
        return position != 0 && take_coded();
    }

    __device__ __forceinline__ bool has_checksum(bool is_gzip) {
        const u32 trailer = (position + 7) / 8 * 8;
        if (written != capacity || trailer + (is_gzip ? 64 : 32) > input.end) return false;
        if (threadIdx.x == 0) shared.sums[0] = shared.sums[1] = 0;
        __syncthreads();
        if (is_gzip) {
            atomicXor(&shared.sums[0], crc_share(output, capacity, shared.crc_table));
            __syncthreads();
            // Another gzip member may follow. The stream is then refused, and the CPU decodes it.
            return input.at(trailer) == shared.sums[0] && input.at(trailer + 32) == capacity &&
                   trailer + 64 == input.end;
        }
        adler_share(output, 0, capacity).add_to(shared.sums[0], shared.sums[1]);
        __syncthreads();
        return input.at(trailer) == stored_adler(shared.sums[0], shared.sums[1], capacity);
    }

public:
    __device__ __forceinline__ Inflater(InflateShared& shared, Input input, u32 position, u8* output,
                                        u32 capacity)
        : shared(shared), input(input), output(output), capacity(capacity), position(position) {}

    // Decodes one deflate block, and returns the bit at which it ends. Returns 0 unless the block is dynamic,
    // valid and not the last, and fills the output exactly.
    __device__ __forceinline__ u32 take_one_block() {
        if ((input.at(position) & 7) != DYNAMIC_BLOCK << 1) return 0;
        position = shared.codes.take_dynamic(input, position + BLOCK_HEAD_BITS);
        return position != 0 && take_coded() && written == capacity ? position : 0;
    }

    // Decodes the stream, and returns whether it is valid, fills the output exactly and has the right
    // checksum.
    __device__ __forceinline__ bool take_stream(bool is_gzip) {
        position += 8 * (is_gzip ? GW_GZIP_HEAD_BYTES : GW_ZLIB_HEAD_BYTES);
        for (u32 head = 0; head % 2 == 0;) {
            head = input.at(position), position += BLOCK_HEAD_BITS;
            if (position > input.end || !take_block(head)) return false;
        }
        return has_checksum(is_gzip);
    }
};

}  // namespace gw
