// The second pass: reads a tile again and writes its segments, each in its final place.
#pragma once
#include "bits.cuh"

namespace gw {

template <int W>
struct PackShared {
    PlaneTables<W> tokens;
    // The staging buffer extends into the first plane's buffer. Planes are packed in rising order, so the
    // first plane has always been read before it is overwritten.
    struct {
        uint4 stage[STAGE_UNITS - sizeof(PlaneBuffer) / GW_UNIT_BYTES];
        PlaneBuffer planes[W];
    } of_warp[WARPS];
    alignas(8) u16 piece_bits[2][WARPS];
};

GW_DEVICE u32 last_match_token(const u32* slot, Matches matches) {
    const u32 length = max(matches.last_length, MIN_MATCH);
    const u32 token = match_token(slot[symbol_of_length(length)], length);
    return matches.last_length ? token : 0;
}

// Looks up the tokens of a strip that has matches. `token` has one slot for each byte, and the slot is empty
// if a match covers the byte.
//
// Matches start at least four bytes apart, so at most one starts in each word. A match's token takes the slot
// of the word's third byte, which the match covers, or the fourth slot if the match starts at the fourth
// byte.
template <int W>
GW_DEVICE void look_up_with_matches(PlaneTables<W>& tables, u32 plane, const Strip& strip, u32 literals,
                                    Matches matches, u32 (&token)[32]) {
    const u32 starts = matches.inner & ~(matches.inner << 1);
    const u32 nothing = offset_of_slot(plane, SHORT_MATCH);
#pragma unroll
    for (u32 i = 0; i < 8; i++) {
        const u32 start = starts & 0xfu << 4 * i;
        const u32 match = nothing + 4 * __popc(matches.inner & ~(matches.inner + start));
        const bool third_is_literal = literals >> (4 * i + 2) & 1;
        const u32 otherwise[4] = {nothing, nothing, match, third_is_literal ? match : nothing};
#pragma unroll
        for (u32 byte = 0; byte < 4; byte++) {
            const u32 literal = offset_of_literal(plane, strip.word[i], byte);
            token[4 * i + byte] = tables.at(literals >> (4 * i + byte) & 1 ? literal : otherwise[byte]);
        }
    }
    // A match that reaches the strip's end covers the last word's third byte too.
    token[30] |= last_match_token(tables.slot[plane], matches);
}

// If no strip of a piece has more literals than this, it is quicker to pack one literal at a time.
constexpr u32 FEW_LITERALS = 5;

// Appends a piece in which no strip has more than `most` literals. Each strip is written backwards: first its
// last match, then each literal with the match that follows the literal, and then any match at the strip's
// start.
GW_DEVICE void pack_few_literals(const u32* slot, const PlaneBuffer& buffer, u32 literals, Matches matches,
                                 u32 most, PieceWriter& piece, uint4* segment, u32& position) {
    const u32 last = last_match_token(slot, matches);
    u32 literal[FEW_LITERALS + 1], match[FEW_LITERALS + 1], sum = last;
#pragma unroll
    for (u32 i = 0; i <= FEW_LITERALS; i++) {
        if (i > most) break;
        const u32 at = literals ? 31 - __clz(literals) : 0, before = low_bits(at);
        literal[i] = slot[literals ? buffer.byte(at) : SHORT_MATCH];
        match[i] = slot[SHORT_MATCH + __popc(matches.inner & ~before)];
        literals &= before, matches.inner &= before;
        sum += literal[i] + match[i];
    }
    LaneWriter writer = piece.begin(sum, position);
    writer.prepend(0, last);
#pragma unroll
    for (u32 i = 0; i <= FEW_LITERALS; i++) {
        if (i > most) break;
        writer.prepend(literal[i], match[i]);
    }
    piece.finish(writer, segment);
}

// Appends one plane of a piece of `elements` to its segment. The tokens must be those that `count_piece`
// counted.
template <int W>
GW_DEVICE void pack_piece(PlaneTables<W>& tables, u32 plane, const PlaneBuffer& buffer, u32 elements,
                          bool search, PieceWriter& piece, uint4* segment, u32& position) {
    const u32* slot = tables.slot[plane];
    const u32 lane = lane_id();
    const Strip strip = buffer.strip();

    if (search && elements == PIECE && is_constant(strip)) {
        const u32 literal = lane == 0 ? slot[strip.word[0] & 0xff] : 0;
        const u32 rest = match_token(slot[symbol_of_length(REST_MATCH)], REST_MATCH);
        const u32 match = lane < LONGEST_MATCHES ? slot[SYMBOLS - 1] : lane == LONGEST_MATCHES ? rest : 0;
        LaneWriter writer = piece.begin(literal + match, position);
        writer.prepend(literal, match);
        piece.finish(writer, segment);
        return;
    }

    const u32 present = present_bytes(elements);
    const u32 matched = search ? matched_bytes(strip, present) : 0;
    const u32 literals = present & ~matched;
    u32 token[32];
    if (__all_sync(ALL, literals == ALL)) {
#pragma unroll
        for (u32 i = 0; i < 32; i++) token[i] = tables.at(offset_of_literal(plane, strip.word[i / 4], i % 4));
    } else {
        const Matches matches = join_matches(matched);
        const u32 most = warp_max(__popc(literals));
        if (most <= FEW_LITERALS)
            return pack_few_literals(slot, buffer, literals, matches, most, piece, segment, position);
        look_up_with_matches(tables, plane, strip, literals, matches, token);
    }

    u32 sum = 0;
#pragma unroll
    for (u32 i = 0; i < 32; i++) sum += token[i];
    LaneWriter writer = piece.begin(sum, position);
#pragma unroll
    for (int i = 30; i >= 0; i -= 2) writer.prepend(token[i], token[i + 1]);
    piece.finish(writer, segment);
}

// One warp writes the headers that precede a segment's data, and loads the segment's tokens into `slot`.
GW_DEVICE void begin_segment(uint4* output, u32 bytes, u32 header_bits, u32 elements, const GwCode& code,
                             u32* slot) {
    const u32 lane = lane_id();
    if (lane == 0) output[0] = segment_head(bytes, header_bits ? 0 : elements);
    if (header_bits == 0) return;
    if (lane * UNIT_BITS < header_bits)
        output[1 + lane] = __ldg(reinterpret_cast<const uint4*>(code.header) + lane);
#pragma unroll
    for (u32 unit = 0; unit < SLOTS / 4; unit += 32)
        if (unit + lane < SLOTS / 4)
            reinterpret_cast<uint4*>(slot)[unit + lane] =
                __ldg(reinterpret_cast<const uint4*>(code.table) + unit + lane);
}

// Writes one plane of some rows uncompressed. Unless `all` is set, only rows that start within `capacity` bytes
// are written.
template <int W>
GW_DEVICE void store_rows(u32* output, const u32 (&rows)[ROWS_PER_LOAD<W>][W], u32 plane, bool all,
                          int capacity) {
    if (all) {
#pragma unroll
        for (u32 i = 0; i < ROWS_PER_LOAD<W>; i++) __stcs(output + i * ROW / 4, rows[i][plane]);
    } else {
#pragma unroll
        for (u32 i = 0; i < ROWS_PER_LOAD<W>; i++)
            if (int(i * ROW) < capacity) output[i * ROW / 4] = rows[i][plane];
    }
}

// Loads the piece at `start`. The planes in the mask `coded` go to their buffers, and the other planes go
// straight from registers to the output. Lane p holds the `offset` of plane p in the stream.
template <class Numbers, int W>
GW_DEVICE void spread_piece(const Tile<W>& tile, u32 start, u32 coded, PlaneBuffer (&planes)[W], u8* stream,
                            u32 offset) {
    // Stored planes are written to the end of their last unit; the bytes past the data are zero.
    const u32 end = (tile.elements + GW_UNIT_BYTES - 1) / GW_UNIT_BYTES * GW_UNIT_BYTES;
#pragma unroll
    for (u32 first_row = 0; first_row < PIECE_ROWS; first_row += ROWS_PER_LOAD<W>) {
        u32 rows[ROWS_PER_LOAD<W>][W];
        Numbers numbers;
        load_rows(tile, numbers, start, first_row, rows);
        const u32 at = start + first_row * ROW + 4 * lane_id();
#pragma unroll
        for (u32 p = 0; p < W; p++) {
            if (coded >> p & 1) {
#pragma unroll
                for (u32 i = 0; i < ROWS_PER_LOAD<W>; i++) planes[p].put_row(first_row + i, rows[i][p]);
            } else {
                u8* output = stream + (__shfl_sync(ALL, offset, p) + GW_UNIT_BYTES + at);
                store_rows(reinterpret_cast<u32*>(output), rows, p, start + PIECE <= end, int(end - at));
            }
        }
    }
    __syncwarp();
}

template <int W, class Numbers>
GW_DEVICE void pack_tile(const GwBatch& batch) {
    __shared__ PackShared<W> shared;
    // The tiles are taken in reverse order, because the first pass has left the last tiles in the cache.
    const Tile<W> tile(batch, batch.first_block + gridDim.x - 1 - blockIdx.x);
    if (tile.is_beyond_chunk()) return;
    const u32 lane = lane_id(), warp = warp_id();

    // Lane p holds the description of plane p's segment for the whole warp.
    const GwSegment mine = array_at<const GwSegment>(batch.segments_dev)[tile.segment(lane % W)];
    u8* stream = array_at<u8>(batch.output_dev) + array_at<const u64>(batch.offsets_dev)[tile.chunk];
    const u32 stream_bytes = array_at<const u32>(batch.sizes_dev)[tile.chunk];
    if (stream_bytes == 0) return;
    // `copy_matched` writes the planes that high effort has encoded. Here they are only loaded into their
    // buffers.
    const u32 matched = __ballot_sync(ALL, lane < W && (mine.flags & GW_SEGMENT_MATCHED));
    const u32 coded = __ballot_sync(ALL, lane < W && mine.header_bits != 0) & ~matched;
    const u32 searched = __ballot_sync(ALL, mine.flags & GW_SEGMENT_RUNS);
    u32 my_position = UNIT_BITS + (mine.header_bits ? mine.header_bits : 8 * tile.elements);
    const auto segment_of = [&](u32 plane) {
        return reinterpret_cast<uint4*>(stream + __shfl_sync(ALL, mine.offset, plane));
    };

    if (threadIdx.x == 0 && tile.first == 0 && tile.first_plane == 0) {
        uint4* units = reinterpret_cast<uint4*>(stream);
        units[0] = stream_head(tile.format->element_bytes);
        units[stream_bytes / GW_UNIT_BYTES - 1] =
            stream_tail(array_at<const u32>(batch.adlers_dev)[tile.chunk]);
    }
    for (u32 p = warp; p < W; p += WARPS) {
        if (matched >> p & 1) continue;
        begin_segment(segment_of(p), __shfl_sync(ALL, u32(mine.bytes), p),
                      __shfl_sync(ALL, u32(mine.header_bits), p), tile.elements,
                      array_at<const GwCode>(batch.codes_dev)[tile.segment(p)], shared.tokens.slot[p]);
    }
    __syncthreads();

    auto& buffers = shared.of_warp[warp];
    PieceWriter piece(reinterpret_cast<uint4*>(&buffers), shared.piece_bits, warp);
#pragma unroll 1
    for (u32 round = 0; round < tile.elements; round += ROUND) {
        const u32 start = round + warp * PIECE, elements = tile.piece_elements(start);
        if (elements != 0) spread_piece<Numbers>(tile, start, coded | matched, buffers.planes, stream, mine.offset);
#pragma unroll 1
        for (u32 left = coded; left != 0; left &= left - 1) {
            const u32 p = __ffs(left) - 1;
            u32 position = __shfl_sync(ALL, my_position, p);
            pack_piece(shared.tokens, p, buffers.planes[p], elements, searched >> p & 1, piece, segment_of(p),
                       position);
            if (lane == p) my_position = position;
        }
    }
    piece.barrier();

    for (u32 p = warp; p < W; p += WARPS) {
        if (matched >> p & 1) continue;
        const u32 end = __shfl_sync(ALL, my_position, p);
        const u32 last = coded >> p & 1 ? shared.tokens.slot[p][END_OF_BLOCK] : 0;
        if (last != 0 || end % UNIT_BITS != 0)
            end_segment(reinterpret_cast<u32*>(segment_of(p)), end, token_bits(last), token_length(last));
    }
}

}  // namespace gw
