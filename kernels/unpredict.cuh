// Unpredict: turns a chunk's inflated streams back into its elements. The host has checked the chunk's header,
// and no bytes in the streams can make this code leave its arrays.
//
// The differences are undone in the header's order. The first are *near*: a tile holds whole periods of them,
// so one thread block sums them in shared memory. Each of the others takes a pass over the chunk's output.
#pragma once
#include "gather.cuh"
#include "strips.cuh"

namespace gw {

static_assert(GW_UNPREDICT_TILE == STRIP * GW_BLOCK_THREADS);

// The part of a chunk that a thread block decodes. All kernels here have one thread block for each tile.
struct DecodedTile {
    GwUnprediction& chunk;
    u32 number, tiles;

    static __device__ __forceinline__ u32 find(const GwUnprediction* chunks, u32 count) {
        u32 index = 0;
        for (u32 left = count; left > 1; left -= left / 2)
            if (chunks[index + left / 2].first_block <= blockIdx.x) index += left / 2;
        return index;
    }

    __device__ __forceinline__ DecodedTile(GwUnprediction* chunks, u32 count)
        : chunk(chunks[find(chunks, count)]),
          number(blockIdx.x - chunk.first_block),
          tiles((chunk.header.head.elements - 1) / chunk.tile + 1) {}

    __device__ __forceinline__ u32 first() const { return number * chunk.tile; }
    __device__ __forceinline__ u32 elements() const { return min(chunk.tile, chunk.header.head.elements - first()); }

    // Returns the place in the tile at which the elements of a warp start.
    __device__ __forceinline__ u32 start_of(u32 warp) const { return min(warp * PIECE, elements()); }

    __device__ __forceinline__ bool is_last_difference(u32 index) const {
        return index + 1 >= GW_MOST_DIFFERENCES || chunk.header.differences[index + 1].length == 0;
    }
};

// Counts the escapes among each warp's elements, and refuses a chunk of which a stream was refused.
GW_DEVICE void count_escapes(GwUnprediction* chunks, u32 count) {
    const DecodedTile tile(chunks, count);
    GwUnprediction& chunk = tile.chunk;
    if (tile.number == 0 && threadIdx.x < chunk.stream_count &&
        array_at<const GwStream>(chunk.streams_dev)[threadIdx.x].route == GW_REFUSED)
        atomicOr(&chunk.route, GW_REFUSED);

    const u32 warp = warp_id(), bits = chunk.header.head.symbol_bits;
    const u32 start = tile.first() + tile.start_of(warp), end = tile.first() + tile.start_of(warp + 1);
    u32 escapes = bits == 0 && lane_id() == 0 ? end - start : 0;
    // The GPU decodes no chunk so large that the position of a bit would overflow.
    for (u32 word = start * bits / 32 + lane_id(); chunk.bytes_dev[0] != 0 && 32 * word < end * bits; word += 32) {
        u32 ones = escapes_among(__ldg(array_at<const u32>(chunk.bytes_dev[0]) + word), bits);
        ones &= low_bits(min(end * bits - 32 * word, 32u));
        escapes += __popc(32 * word < start * bits ? ones >> start * bits % 32 : ones);
    }
    escapes = warp_sum(escapes);
    if (lane_id() == 0) array_at<u32>(chunk.counts_dev)[tile.number * WARPS + warp] = escapes;
}

// A tile's residuals in shared memory. The padding spreads the starts of strips over the banks.
template <class Bits>
struct SumBuffer {
    Bits bits[GW_UNPREDICT_TILE + GW_UNPREDICT_TILE / STRIP];
    // For each warp, its sum since the last row's start, and whether a row starts in its piece.
    Bits tails[WARPS];
    u32 has_start[WARPS];

    __device__ __forceinline__ Bits& operator[](u32 index) { return bits[index + index / STRIP]; }
};

// Gives each thread the residuals of its strip. A warp's escapes pass through the warp's part of the buffer.
template <int W, class Bits>
GW_DEVICE void expand_symbols(const DecodedTile& tile, SumBuffer<Bits>& buffer, Bits (&residuals)[STRIP]) {
    GwUnprediction& chunk = tile.chunk;
    const u32 warp = warp_id(), lane = lane_id(), bits = chunk.header.head.symbol_bits, top = escape_symbol(bits);
    const u32 escapes = chunk.header.head.escapes, elements = tile.elements(), start = STRIP * threadIdx.x;
    const u32* symbols = reinterpret_cast<const u32*>(chunk.bytes_dev[0]);

    u32 before = 0;
    for (u32 i = lane; i < tile.number * WARPS + warp; i += 32) before += array_at<const u32>(chunk.counts_dev)[i];
    before = warp_sum(before);
    u32 escaping = 0;
#pragma unroll
    for (u32 i = 0; i < STRIP; i += 4) {
        // The workspace has space for a word after the last symbol.
        const u32 bit = (tile.first() + min(start + i, elements - 1)) * bits;
        const u32 four = symbols ? __funnelshift_r(__ldg(symbols + bit / 32), __ldg(symbols + bit / 32 + 1), bit % 32) : 0;
#pragma unroll
        for (u32 j = 0; j < 4; j++) {
            residuals[i + j] = four >> j * bits & top;
            if (residuals[i + j] == top) escaping |= 1u << (i + j);
        }
    }
    escaping &= low_bits(min(elements - min(start, elements), STRIP));

    const u32 through = warp_scan(__popc(escaping)), count = __shfl_sync(ALL, through, 31);
    if (tile.number + 1 == tile.tiles && threadIdx.x + 1 == GW_BLOCK_THREADS && before + count != escapes)
        atomicOr(&chunk.route, GW_REFUSED);
    if (count != 0) {
        const u8* planes[W];
#pragma unroll
        for (int plane = 0; plane < W; plane++) planes[plane] = reinterpret_cast<const u8*>(chunk.bytes_dev[1 + plane]);
#pragma unroll 4
        for (u32 i = lane; i < count; i += 32) {
            Bits escape = 0;
#pragma unroll
            for (int plane = 0; plane < W; plane++)
                if (planes[plane] && before + i < escapes) escape |= Bits(__ldg(planes[plane] + before + i)) << 8 * plane;
            buffer[warp * PIECE + i] = escape;
        }
        __syncwarp();
        u32 next = warp * PIECE + through - __popc(escaping);
#pragma unroll
        for (u32 i = 0; i < STRIP; i++)
            if (escaping >> i & 1) residuals[i] += buffer[next++];
        __syncwarp();
    }
#pragma unroll
    for (Bits& residual : residuals) residual = Word<W>::unzigzag(residual & Word<W>::ALL_ONES);
}

// Undoes a difference of stride 1 in the threads' strips, for a tile that starts with a row of `length`.
template <class Bits>
GW_DEVICE void sum_rows(u32 length, SumBuffer<Bits>& buffer, Bits (&sums)[STRIP]) {
    const u32 warp = warp_id(), lane = lane_id();
    const u32 valid = have_neighbours(STRIP * threadIdx.x, {1, min(length, u32(GW_UNPREDICT_TILE))});
#pragma unroll
    for (u32 i = 1; i < STRIP; i++)
        if (valid >> i & 1) sums[i] += sums[i - 1];

    Bits through = sums[STRIP - 1];
#pragma unroll
    for (u32 distance = 1; distance < 32; distance *= 2) {
        const Bits earlier = from_lane(through, (lane - distance) % 32);
        if (lane >= distance) through += earlier;
    }
    // A sum runs on from the last lane in whose strip a row starts.
    const Bits below = through - sums[STRIP - 1];
    const u32 starts = __ballot_sync(ALL, valid != ALL), earlier_starts = starts & low_bits(lane);
    Bits carry = below - from_lane(below, 31 - __clz(earlier_starts | 1));
    const Bits tail = through - from_lane(below, 31 - __clz(starts | 1));
    if (lane == 31) buffer.tails[warp] = tail, buffer.has_start[warp] = starts;
    __syncthreads();
    for (u32 earlier = warp; earlier_starts == 0 && earlier-- > 0;) {
        carry += buffer.tails[earlier];
        if (buffer.has_start[earlier]) break;
    }
    const u32 continued = low_bits(trailing_ones(valid));
#pragma unroll
    for (u32 i = 0; i < STRIP; i++)
        if (continued >> i & 1) sums[i] += carry;
}

// Undoes one difference among `elements` elements. The thread takes every `threads`-th column from `thread`
// on, where a column is the elements that one running sum passes through.
template <class Bits, class Load, class Store>
GW_DEVICE void sum_columns(GwDifference axis, u32 elements, u32 thread, u32 threads, Load load, Store store) {
    constexpr u32 IN_FLIGHT = 8;
    const u32 stride = min(axis.stride, elements), length = min(axis.length, (elements - 1) / stride + 1);
    const u32 period = stride * length, columns = ((elements - 1) / period + 1) * stride;
#pragma unroll 1
    for (u32 column = thread; column < columns; column += threads) {
        u32 index = column / stride * period + column % stride;
        u32 left = index < elements ? min(length, (elements - 1 - index) / stride + 1) : 0;
        Bits sum = 0;
#pragma unroll 1
        for (; left >= IN_FLIGHT; left -= IN_FLIGHT, index += IN_FLIGHT * stride) {
            Bits terms[IN_FLIGHT];
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; i++) terms[i] = load(index + i * stride);
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; i++) store(index + i * stride, sum += terms[i]);
        }
#pragma unroll 1
        for (; left > 0; left--, index += stride) store(index, sum += load(index));
    }
}

// The launch leaves out the chunks of another element size.
template <int W>
GW_DEVICE void sum_near(GwUnprediction* chunks, u32 count) {
    using Bits = typename Word<W>::Bits;
    __shared__ SumBuffer<Bits> buffer;
    const DecodedTile tile(chunks, count);
    const GwPredictedHeader& header = tile.chunk.header;
    if (header.head.element_bytes != W) return;
    const u32 elements = tile.elements(), near = tile.chunk.near;

    const bool has_rows = near > 0 && header.differences[0].stride == 1;
    Bits strip[STRIP];
    expand_symbols<W>(tile, buffer, strip);
    if (has_rows) sum_rows(header.differences[0].length, buffer, strip);
#pragma unroll
    for (u32 i = 0; i < STRIP; i++) (&buffer[STRIP * threadIdx.x])[i] = strip[i];
    __syncthreads();
#pragma unroll 1
    for (u32 d = has_rows; d < near; d++) {
        sum_columns<Bits>(
            header.differences[d], elements, threadIdx.x, GW_BLOCK_THREADS, [&](u32 i) { return buffer[i]; },
            [&](u32 i, Bits sum) { buffer[i] = sum; });
        __syncthreads();
    }
    auto* output = array_at<typename Quad<W>::Element>(tile.chunk.output_dev) + tile.first();
    if (tile.is_last_difference(near - 1)) {
        Coder<W>(header).with_constant_method([&](const Coder<W>& coder) {
#pragma unroll 4
            for (u32 i = threadIdx.x; i < elements; i += GW_BLOCK_THREADS) output[i] = coder.element(buffer[i]);
        });
    } else {
#pragma unroll 4
        for (u32 i = threadIdx.x; i < elements; i += GW_BLOCK_THREADS) output[i] = buffer[i];
    }
}

template <int W>
GW_DEVICE void sum_far_as(const DecodedTile& tile, u32 d) {
    using Bits = typename Word<W>::Bits;
    const GwPredictedHeader& header = tile.chunk.header;
    auto* output = array_at<typename Quad<W>::Element>(tile.chunk.output_dev);
    const Coder<W> coder(header);
    const bool is_last = tile.is_last_difference(d);
    sum_columns<Bits>(
        header.differences[d], header.head.elements, tile.number * GW_BLOCK_THREADS + threadIdx.x,
        tile.tiles * GW_BLOCK_THREADS, [&](u32 i) { return Bits(output[i]); },
        [&](u32 i, Bits sum) { output[i] = is_last ? coder.element(sum) : sum; });
}

// Undoes each chunk's far difference number `turn`, if it has that many.
GW_DEVICE void sum_far(GwUnprediction* chunks, u32 count, u32 turn) {
    const DecodedTile tile(chunks, count);
    const u32 d = tile.chunk.near + turn;
    if (d >= GW_MOST_DIFFERENCES || tile.chunk.header.differences[d].length == 0) return;
    switch (tile.chunk.header.head.element_bytes) {
        case 1:
            return sum_far_as<1>(tile, d);
        case 2:
            return sum_far_as<2>(tile, d);
        case 4:
            return sum_far_as<4>(tile, d);
        default:
            return sum_far_as<8>(tile, d);
    }
}

}  // namespace gw
