// High effort: after the first pass, a thread block encodes each plane of its tile again, with matches at the
// format's distances. A segment that comes out smaller is written whole to scratch space, and is copied to
// the output once its offset is known.
#pragma once
#include "code.cuh"
#include "numbers.cuh"
#include "parse.cuh"

namespace gw {

struct MatchShared {
    Stretches plane;
    // This table holds first the prices of literals, then the counts, and finally the tokens. A token here
    // has its length in the low five bits, and its bits above them.
    KindTable table;
    CodeScratch scratch;
    u32 warp_bits[WARPS];
    u32 repeating_planes;
    u32 bytes, header_bits, end_of_block;  // these describe the segment; `bytes` is 0 if matches gain nothing
};

// A tile of any element size, for code that does not read the elements.
struct MatchedTile : Tile<GW_MAX_PLANES> {
    const GwMatching& matching;
    const u32 planes;

    __device__ __forceinline__ MatchedTile(const GwBatch& batch, const GwMatching* matchings)
        : Tile(batch, blockIdx.x),
          matching(matchings[format - array_at<const GwFormat>(batch.formats_dev)]),
          planes(matching.scratch_dev ? min(format->element_bytes, u32(GW_MAX_PLANES)) : 0) {}

    // Returns a plane's scratch space, which holds the plane's uncompressed size rounded down to whole units.
    __device__ __forceinline__ uint4* scratch(u32 plane) const {
        const u64 earlier_planes = u64(chunk - matching.first_chunk) * format->element_bytes + first_plane + plane;
        return array_at<uint4>(matching.scratch_dev) + earlier_planes * (format->chunk_elements / GW_UNIT_BYTES) +
               first / GW_UNIT_BYTES;
    }
};

// Calls `read` with this thread block's tile and a class from numbers.cuh, both in the types that the format
// needs. `Values` is the class to use if the format is rounded.
template <class Values, class Read>
GW_DEVICE void with_tile(const GwBatch& batch, const GwFormat& format, Read read) {
    const auto with = [&](auto tile) { format.rounding == GW_EXACT ? read(tile, AsBytes()) : read(tile, Values()); };
    switch (format.element_bytes) {
        case 1: return read(Tile<1>(batch, blockIdx.x), AsBytes());
        case 2: return with(Tile<2>(batch, blockIdx.x));
        case 4: return with(Tile<4>(batch, blockIdx.x));
        default: return with(Tile<8>(batch, blockIdx.x));
    }
}

// Returns a mask of the planes in which a sample finds repeats at `distance`. A plane counts if four lanes of
// the warp find a repeat, which happens in noise less than once in 100,000 tries.
template <int W, class Numbers>
GW_DEVICE u32 repeating_planes(const Tile<W>& tile, Numbers numbers, u32 distance) {
    const u32 spacing = (distance + 3) / 4 * 4;
    if (spacing + 4 > tile.elements) return 0;
    const u32 start = (tile.elements - spacing) / 4 * threadIdx.x / GW_BLOCK_THREADS * 4;
    Quad<W> quads[2];
    tile.load(quads, start, spacing, tile.elements);
    numbers.take(tile, quads, start, spacing);
    u32 earlier[W], later[W], found = 0;
    split_planes(quads[0], earlier), split_planes(quads[1], later);
#pragma unroll
    for (u32 p = 0; p < W; p++) {
        const bool repeats = u8(earlier[p] >> 8 * (spacing - distance)) == u8(later[p]);
        found |= u32(__popc(__ballot_sync(ALL, repeats)) >= 4) << p;
    }
    return found;
}

template <int W, class Numbers>
GW_DEVICE void load_plane(const Tile<W>& tile, Numbers numbers, u32 plane, Stretches& stretches) {
#pragma unroll 1
    for (u32 start = warp_id() * PIECE; start < tile.elements; start += ROUND) {
#pragma unroll 1
        for (u32 first_row = 0; first_row < PIECE_ROWS; first_row += ROWS_PER_LOAD<W>) {
            u32 rows[ROWS_PER_LOAD<W>][W];
            load_rows(tile, numbers, start, first_row, rows);
#pragma unroll
            for (u32 i = 0; i < ROWS_PER_LOAD<W>; i++)
                stretches.put((start + (first_row + i) * ROW) / 4 + lane_id(), pick(rows[i], plane));
        }
    }
}

// One warp turns the counts into tokens and a header, unless the segment would take more than `limit` bytes.
GW_DEVICE void build_matched_code(MatchShared& shared, const GwMatching& matching, u32 limit) {
    constexpr int LAST = SYMBOL_ROWS - 1;
    const u32 lane = lane_id();
    auto& [literals, lengths, distances, nothing] = shared.table;
    u32(&tally)[32] = shared.scratch.tally;

    u32 count[SYMBOL_ROWS];
    tally[lane] = lane == 0;  // The end-of-block symbol occurs once.
    __syncwarp();
#pragma unroll
    for (int row = 0; row < LAST; row++) {
        count[row] = literals[32 * row + lane];
        atomicAdd(&tally[symbol_of_length(MIN_MATCH + 32 * row + lane) % 32], lengths[32 * row + lane]);
    }
    __syncwarp();
    count[LAST] = tally[lane];

    const u32 distance = lane < GW_DISTANCES ? matching.distances[lane] : 1;
    const u32 distance_extra = extra_bits_of_distance(distance);
    const u32 distance_symbol = 2 * distance_extra + ((distance - 1) >> distance_extra);
    tally[lane] = 0;
    __syncwarp();
    atomicAdd(&tally[distance_symbol], distances[lane]);
    __syncwarp();
    // A code needs at least two symbols.
    const u32 far_count = tally[lane];
    const bool is_lone = __popc(__ballot_sync(ALL, far_count != 0)) < 2;
    const u32 far_weight[1] = {far_count + (is_lone && lane < 2)};

    u32 length[SYMBOL_ROWS], far_length[1];
    choose_lengths<MAX_CODE_BITS>(count, length, 4, 6);
    choose_lengths<7>(far_weight, far_length, 1, 3);
    u32 data_bits = far_count * far_length[0] + distances[lane] * distance_extra;
    if (lane != 0) data_bits += count[LAST] * extra_bits_of_symbol(32 * LAST + lane);
#pragma unroll
    for (int row = 0; row < SYMBOL_ROWS; row++) data_bits += count[row] * length[row];
    __syncwarp();
    const u32 header_bits = write_block_header<true>(length, shared.scratch, far_length[0]);
    const u32 bytes = padding_after(UNIT_BITS + header_bits + warp_sum(data_bits)).segment_bytes;
    if (lane == 0) shared.bytes = bytes <= limit ? bytes : 0, shared.header_bits = header_bits;
    if (bytes > limit) return;

    const auto with_extra = [](u32 token, u32 value, u32 extra_bits) {
        return (token_bits(token) | (value & low_bits(extra_bits)) << token_length(token)) << 5 |
               (token_length(token) + extra_bits);
    };
    u32 token[SYMBOL_ROWS], far_token[1];
    assign_codes(length, token, tally);
    __syncwarp();
    assign_codes(far_length, far_token, tally);
#pragma unroll
    for (int row = 0; row < LAST; row++) {
        const u32 slot = 32 * row + lane, match = MIN_MATCH + slot;
        literals[slot] = with_extra(token[row], 0, 0);
        lengths[slot] = with_extra(__shfl_sync(ALL, token[LAST], symbol_of_length(match) % 32), slot,
                                   extra_bits_of_length(match));
        nothing[slot] = 0;
    }
    distances[lane] = with_extra(__shfl_sync(ALL, far_token[0], distance_symbol), distance - 1, distance_extra);
    if (lane == 0) shared.end_of_block = token[LAST];
}

GW_DEVICE void write_matched_segment(MatchShared& shared, const Parse& parse, uint4* segment) {
    u32* words = reinterpret_cast<u32*>(segment);
    if (threadIdx.x == 0) segment[0] = segment_head(shared.bytes, 0);
    for (u32 i = threadIdx.x; i + 4 < shared.bytes / 4; i += GW_BLOCK_THREADS)
        words[4 + i] = 32 * i < shared.header_bits ? shared.scratch.header[i] : 0;

    u32 my_bits = 0;
    parse.walk(shared.plane, shared.table, [&](u32 token) { my_bits += token % 32; });
    u32 position = warp_scan(my_bits);
    const u32 warp = warp_id();
    if (lane_id() == 31) shared.warp_bits[warp] = position;
    __syncthreads();
    position += UNIT_BITS + shared.header_bits - my_bits;
    for (u32 earlier = 0; earlier < warp; earlier++) position += shared.warp_bits[earlier];

    // The thread that completes a word stores it, and earlier threads add their bits to the word afterwards.
    u32 *next = words + position / 32, filled = position % 32;
    u32 pending = threadIdx.x == 0 ? shared.scratch.header[shared.header_bits / 32] : 0;
    parse.walk(shared.plane, shared.table, [&](u32 token) {
        const u32 bits = token >> 5, beyond = __funnelshift_l(bits, 0, filled);
        pending |= bits << filled, filled += token % 32;
        if (filled >= 32) *next++ = pending, pending = beyond, filled -= 32;
    });
    __syncthreads();
    if (pending != 0) atomicOr(next, pending);
    if (warp == WARPS - 1)
        end_segment(words, __shfl_sync(ALL, position + my_bits, 31), token_bits(shared.end_of_block),
                    token_length(shared.end_of_block));
}

template <class Values>
GW_DEVICE void match_tile(const GwBatch& batch, const GwMatching* matchings) {
    __shared__ MatchShared shared;
    const MatchedTile tile(batch, matchings);
    if (tile.planes == 0) return;
    const auto& distances = tile.matching.distances;

    if (threadIdx.x == 0) shared.repeating_planes = 0;
    __syncthreads();
    with_tile<Values>(batch, *tile.format, [&](const auto& typed, auto numbers) {
        u32 found = 0;
#pragma unroll 1
        for (u32 k = 0; k < GW_DISTANCES; k++) found |= repeating_planes(typed, numbers, distances[k]);
        if (lane_id() == 0) atomicOr(&shared.repeating_planes, found);
    });
    __syncthreads();

#pragma unroll 1
    for (u32 p = 0; p < tile.planes; p++) {
        GwSegment& segment = array_at<GwSegment>(batch.segments_dev)[tile.segment(p)];
        const GwSegment before = segment;
        const bool is_nearly_constant = before.bytes <= 64 + tile.elements / 256;
        if (is_nearly_constant || !(shared.repeating_planes >> p & 1)) continue;

        // The price of a literal is its length in the first pass's code.
        const GwCode& code = array_at<const GwCode>(batch.codes_dev)[tile.segment(p)];
        for (u32 i = threadIdx.x; i < 256; i += GW_BLOCK_THREADS)
            shared.table[LITERAL][i] = PRICE_OF_BIT * (before.header_bits ? token_length(code.table[i]) : 8);
        with_tile<Values>(batch, *tile.format,
                          [&](const auto& typed, auto numbers) { load_plane(typed, numbers, p, shared.plane); });
        __syncthreads();
        Parse parse(tile.elements);
        parse.choose(shared.plane, distances, shared.table[LITERAL]);
        __syncthreads();
        parse.overwrite(shared.plane);
        for (u32 i = threadIdx.x; i < NOTHING * 256; i += GW_BLOCK_THREADS) shared.table[i / 256][i % 256] = 0;
        __syncthreads();
        parse.walk(shared.plane, shared.table, [](u32& count) { atomicAdd(&count, 1); });
        __syncthreads();
        // Segments with matches are slower to decode, so a very small gain is not taken.
        if (warp_id() == 0)
            build_matched_code(shared, tile.matching, min(before.bytes - 1 - before.bytes / 512u, tile.elements));
        __syncthreads();
        if (shared.bytes != 0) {
            write_matched_segment(shared, parse, tile.scratch(p));
            if (threadIdx.x == 0) segment.bytes = shared.bytes, segment.flags |= GW_SEGMENT_MATCHED;
        }
        __syncthreads();
    }
}

GW_DEVICE void copy_matched(const GwBatch& batch, const GwMatching* matchings) {
    const MatchedTile tile(batch, matchings);
    if (array_at<const u32>(batch.sizes_dev)[tile.chunk] == 0) return;
    u8* stream = array_at<u8>(batch.output_dev) + array_at<const u64>(batch.offsets_dev)[tile.chunk];
    for (u32 p = 0; p < tile.planes; p++) {
        const GwSegment segment = array_at<const GwSegment>(batch.segments_dev)[tile.segment(p)];
        if (!(segment.flags & GW_SEGMENT_MATCHED)) continue;
        const uint4* source = tile.scratch(p);
        for (u32 i = threadIdx.x; i < segment.bytes / GW_UNIT_BYTES; i += GW_BLOCK_THREADS)
            reinterpret_cast<uint4*>(stream + segment.offset)[i] = __ldg(source + i);
    }
}

}  // namespace gw
