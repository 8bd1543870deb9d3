// Predict: reads a tile from the caller's array, rounds it, takes its differences, and leaves its symbols and
// escapes in scratch space. Those are a fraction of the array, and the deflate encoder takes them from there.
//
// A *near* difference has its neighbours close enough to be in shared memory. For a *far* difference, the
// neighbours are loaded and rounded a second time, usually from the L2 cache.
#pragma once
#include "codes.cuh"

namespace gw {

// The number of elements before a round that shared memory keeps for the near differences.
constexpr u32 HALO = PIECE;
constexpr u32 STRIP = 32;

// The codes of a round and its halo, after the far differences. Each strip is followed by 16 bytes of padding,
// so that neither writing by rows nor reading by strips has a bank conflict.
template <class Bits>
struct alignas(16) RoundBuffer {
    struct alignas(16) Four {
        Bits bits[4];
    };
    static constexpr u32 PADDING = 16 / sizeof(Bits);
    Bits bits[(HALO + ROUND) / STRIP * (STRIP + PADDING)];

    // `index` counts from the start of the halo.
    __device__ __forceinline__ Bits& at(u32 index) { return bits[index + index / STRIP * PADDING]; }
    __device__ __forceinline__ Four& four_at(u32 index) { return reinterpret_cast<Four&>(at(index)); }
};

// A chunk's differences, sorted by how the kernel takes them.
struct Stencil {
    const GwDifference* axes;
    u32 adjacent;  // 1 if the first difference has stride 1, which is taken in registers; otherwise 0
    u32 near;      // the number of near differences, which come first and include the adjacent one
    u32 count;
    u32 reach;  // the distance to the farthest neighbour of the near differences

    __device__ __forceinline__ explicit Stencil(const GwDifference* axes) : axes(axes), near(0), count(0), reach(0) {
        adjacent = axes[0].length != 0 && axes[0].stride == 1;
        while (count < GW_MOST_DIFFERENCES && axes[count].length != 0) count++;
        while (near < count && axes[near].stride <= HALO - reach) reach += axes[near++].stride;
    }
};

// Returns a mask of those elements of a thread's quads that have a neighbour along a far axis. The quads start
// at `index`, and lie a row apart. The period of a far axis is longer than all of those rows.
GW_DEVICE u32 quads_have_neighbours(u32 index, GwDifference axis) {
    const u32 period = axis.stride * axis.length, first = index % period;
    if (first >= axis.stride && period - first >= QUADS_AT_ONCE * ROW) return low_bits(AT_ONCE);
    u32 valid = 0;
#pragma unroll 1
    for (u32 i = 0; i < AT_ONCE; i++) {
        const u32 ahead = i / 4 * ROW + i % 4;
        valid |= u32((ahead >= period - first ? ahead - (period - first) : first + ahead) >= axis.stride) << i;
    }
    return valid;
}

// One warp puts QUADS_AT_ONCE rows into shared memory, from element `start` of the chunk on, at `place`.
template <int W, class Codes, class Buffer>
GW_DEVICE void stage_rows(const Tile<W>& tile, Codes& coder, const Stencil& stencil, u32 start, Buffer& buffer, u32 place) {
    using Bits = typename Word<W>::Bits;
    const u32 first = start + 4 * lane_id();
    Bits sums[AT_ONCE] = {};
#pragma unroll 1
    for (u32 corner = 0; corner < 1u << (stencil.count - stencil.near); corner++) {
        u32 lag = 0, valid = low_bits(AT_ONCE);
#pragma unroll 1
        for (u32 left = corner; left != 0; left &= left - 1) {
            const GwDifference axis = stencil.axes[stencil.near + __ffs(left) - 1];
            lag += axis.stride, valid &= quads_have_neighbours(first, axis);
        }
        if (!__any_sync(ALL, valid != 0)) continue;
        Quad<W> quads[QUADS_AT_ONCE];
        Bits codes[AT_ONCE];
        tile.load_strided(quads, first - lag, ROW);
        coder.take(tile, quads, codes, corner == 0 && place >= HALO, first - tile.first);
        if (valid != low_bits(AT_ONCE)) {
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) codes[i] = valid >> i & 1 ? codes[i] : 0;
        }
        const Bits sign = __popc(corner) % 2 ? ~Bits(0) : 1;
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) sums[i] += sign * codes[i];
    }
#pragma unroll
    for (int row = 0; row < QUADS_AT_ONCE; row++)
        buffer.four_at(place + row * ROW + 4 * lane_id()) = {{sums[4 * row], sums[4 * row + 1], sums[4 * row + 2], sums[4 * row + 3]}};
}

// Takes the near differences of the strip that starts at element `start` of the chunk and at `place`.
template <class Bits>
GW_DEVICE void take_near_differences(RoundBuffer<Bits>& buffer, const Stencil& stencil, u32 start, u32 place,
                                     Bits (&residuals)[STRIP]) {
    // `previous` is the element before the strip. It is used only if it is in the row of the strip's first.
    Bits previous = stencil.adjacent ? buffer.at(place - 1) : 0;
#pragma unroll
    for (u32 i = 0; i < STRIP; i += 4) {
        const auto four = buffer.four_at(place + i);
#pragma unroll
        for (u32 j = 0; j < 4; j++) residuals[i + j] = four.bits[j];
    }
#pragma unroll 1
    for (u32 corner = 1; corner < 1u << (stencil.near - stencil.adjacent); corner++) {
        u32 from = place, valid = ALL;
#pragma unroll 1
        for (u32 left = corner; left != 0; left &= left - 1) {
            const GwDifference axis = stencil.axes[stencil.adjacent + __ffs(left) - 1];
            from -= axis.stride, valid &= have_neighbours(start, axis);
        }
        const Bits sign = __popc(corner) % 2 ? ~Bits(0) : 1;
        if (stencil.adjacent && (valid & 1)) previous += sign * buffer.at(from - 1);
        if (from % 4 == 0) {
#pragma unroll
            for (u32 i = 0; i < STRIP; i += 4) {
                const auto four = buffer.four_at(from + i);
#pragma unroll
                for (u32 j = 0; j < 4; j++)
                    if (valid >> (i + j) & 1) residuals[i + j] += sign * four.bits[j];
            }
        } else {
#pragma unroll
            for (u32 i = 0; i < STRIP; i++)
                if (valid >> i & 1) residuals[i] += sign * buffer.at(from + i);
        }
    }
    const u32 valid = stencil.adjacent ? have_neighbours(start, stencil.axes[0]) : 0;
#pragma unroll
    for (int i = STRIP - 1; i >= 0; i--)
        if (valid >> i & 1) residuals[i] -= i > 0 ? residuals[(i + STRIP - 1) % STRIP] : previous;
}

// Stores a strip's symbols of BITS bits, which make BITS words.
template <u32 BITS, class Bits>
GW_DEVICE void store_symbols(const Bits (&zigzagged)[STRIP], u32* to) {
    struct alignas(BITS < 4 ? 4 * BITS : 16) Words {
        u32 word[BITS];
    } words = {};
#pragma unroll
    for (u32 i = 0; i < STRIP; i++)
        words.word[i * BITS / 32] += u32(lesser(zigzagged[i], Bits(escape_symbol(BITS)))) << i * BITS % 32;
    reinterpret_cast<Words&>(*to) = words;
}

// One warp stores the symbols and the escapes of the piece from element `piece_start` of the chunk on. Each
// lane has one strip's residuals. Returns the bitwise or of this lane's escapes.
template <int W, class Bits>
GW_DEVICE Bits store_piece(Bits (&residuals)[STRIP], u32 piece_start, u32 chunk_elements, u32 symbol_bits,
                           const GwPlaces& places, u32* counts) {
    const u32 start = piece_start + STRIP * lane_id(), top = escape_symbol(symbol_bits);
    const u32 present = start < chunk_elements ? min(chunk_elements - start, STRIP) : 0;
    u32 escaping = 0;
#pragma unroll
    for (u32 i = 0; i < STRIP; i++) residuals[i] = Word<W>::zigzag(residuals[i]);
    if (present < STRIP) {
#pragma unroll
        for (u32 i = 0; i < STRIP; i++) residuals[i] = i < present ? residuals[i] : 0;
    }
#pragma unroll
    for (u32 i = 0; i < STRIP; i++)
        if (residuals[i] >= top) escaping |= 1u << i;
    escaping &= low_bits(present);

    u32* symbols = array_at<u32>(places.streams_dev) + start / STRIP * symbol_bits;
    if (present > 0 && symbol_bits == 1) store_symbols<1>(residuals, symbols);
    if (present > 0 && symbol_bits == 2) store_symbols<2>(residuals, symbols);
    if (present > 0 && symbol_bits == 4) store_symbols<4>(residuals, symbols);
    if (present > 0 && symbol_bits == 8) store_symbols<8>(residuals, symbols);

    const u32 through = warp_scan(__popc(escaping));
    if (lane_id() == 31) counts[places.first_count + piece_start / PIECE] = through;
    Bits all = 0;
    if (!__any_sync(ALL, escaping != 0)) return all;
    auto* escape = array_at<typename Quad<W>::Element>(places.escapes_dev) + piece_start + (through - __popc(escaping));
#pragma unroll
    for (u32 i = 0; i < STRIP; i++)
        if (escaping >> i & 1) *escape++ = residuals[i] - top, all |= residuals[i] - top;
    return all;
}

template <int W, class Codes>
GW_DEVICE void predict_tile(const GwBatch& batch, const GwPredicting& predicting) {
    using Bits = typename Word<W>::Bits;
    constexpr u32 ROWS_SPAN = QUADS_AT_ONCE * ROW;
    __shared__ RoundBuffer<Bits> buffer;
    __shared__ GwDifference axes[GW_MOST_DIFFERENCES];

    const u32 block = batch.first_block + blockIdx.x, warp = warp_id();
    const Tile<W> tile(batch, block);
    const GwChunk& chunk = array_at<const GwChunk>(batch.chunks_dev)[tile.chunk];
    if (!array_at<const GwCandidates>(predicting.candidates_dev)[chunk.format].is_predicted) return;
    GwPrediction& prediction = array_at<GwPrediction>(predicting.predictions_dev)[tile.chunk];
    if (predicting.is_second_try && !prediction.is_redone) return;
    if (threadIdx.x < GW_MOST_DIFFERENCES) axes[threadIdx.x] = prediction.header.differences[threadIdx.x];
    __syncthreads();
    const Stencil stencil(axes);
    Codes coder(tile, prediction.header);

    Bits escape_bits = 0;
#pragma unroll 1
    for (u32 round = 0; round < tile.elements; round += ROUND) {
        // The halo of a tile's first round is loaded, and that of a later round is left by the round before.
        const u32 halo = round == 0 && tile.first > 0 ? (stencil.reach + ROWS_SPAN - 1) / ROWS_SPAN * ROWS_SPAN : 0;
        const u32 end = HALO + min(tile.elements - round, ROUND);
#pragma unroll 1
        for (u32 place = HALO - halo + warp * ROWS_SPAN; place < end; place += WARPS * ROWS_SPAN)
            stage_rows(tile, coder, stencil, tile.first + round + place - HALO, buffer, place);
        __syncthreads();

        const u32 piece_start = tile.first + round + warp * PIECE;
        const bool has_piece = round + warp * PIECE < tile.elements;
        Bits residuals[STRIP];
        if (has_piece)
            take_near_differences(buffer, stencil, piece_start + STRIP * lane_id(), HALO + STRIP * threadIdx.x, residuals);
        __syncthreads();
        // Each of the last two warps saves the part of the new halo that it is itself about to overwrite.
        static_assert(HALO == 2 * ROWS_SPAN && ROUND == 2 * WARPS * ROWS_SPAN);
        if (warp >= WARPS - 2) {
            const u32 from = (warp - (WARPS - 2)) * ROWS_SPAN;
            for (u32 i = max(from, HALO - stencil.reach) + lane_id(); i < from + ROWS_SPAN; i += 32)
                buffer.at(i) = buffer.at(i + ROUND);
        }
        __syncwarp();
        if (has_piece)
            escape_bits |= store_piece<W>(residuals, piece_start, tile.format->chunk_elements, prediction.header.head.symbol_bits,
                                          array_at<const GwPlaces>(predicting.places_dev)[tile.chunk],
                                          array_at<u32>(predicting.counts_dev));
    }
    // Only the highest byte that is used matters, so the largest value stands for all of the warp's.
    const u32 low = warp_max(u32(escape_bits)), high = W == 8 ? warp_max(u32(u64(escape_bits) >> 32)) : 0;
    if (lane_id() == 0 && low != 0) atomicOr(&prediction.escape_bits[0], low);
    if (lane_id() == 0 && high != 0) atomicOr(&prediction.escape_bits[1], high);
    coder.finish(batch, block);
}

}  // namespace gw
