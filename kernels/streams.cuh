// Streams: hands the predictor's symbols and escapes to the deflate encoder, and makes one stored chunk of the
// streams that come back. `streams` is the batch of those streams. `shuffled` is the batch of the chunks
// themselves, as the deflate encoder takes them without prediction.
#pragma once
#include "gather.cuh"
#include "predictor.h"

namespace gw {

// One chunk of a batch, with what the predictor keeps of it.
struct Predicted {
    const GwChunk& chunk;
    const GwFormat& format;
    const GwPlaces& places;
    GwPrediction& prediction;
    bool is_predicted;

    __device__ __forceinline__ Predicted(const GwBatch& batch, const GwPredicting& predicting, u32 index)
        : chunk(array_at<const GwChunk>(batch.chunks_dev)[index]),
          format(array_at<const GwFormat>(batch.formats_dev)[chunk.format]),
          places(array_at<const GwPlaces>(predicting.places_dev)[index]),
          prediction(array_at<GwPrediction>(predicting.predictions_dev)[index]),
          is_predicted(array_at<const GwCandidates>(predicting.candidates_dev)[chunk.format].is_predicted) {}

    // Returns the number of byte planes of the escapes that are not all zeros.
    __device__ __forceinline__ u32 planes() const {
        const u32 low = prediction.escape_bits[0], high = prediction.escape_bits[1];
        return high != 0 ? 8 - __clz(high) / 8 : 4 - __clz(low) / 8;
    }

    // Returns the offset of a stream in the chunk's scratch space, given the chunk's number of escapes.
    __device__ __forceinline__ u64 offset(u32 stream, u32 escapes) const {
        const auto padded = [](u64 bytes) { return (bytes + GW_STREAM_PADDING - 1) / GW_STREAM_PADDING * GW_STREAM_PADDING; };
        const u32 symbols = symbol_bytes(format.chunk_elements, prediction.header.head.symbol_bits);
        return stream == 0 ? 0 : padded(symbols) + (stream - 1) * padded(escapes);
    }
};

// One warp sums a chunk's counts of escapes, and describes the chunk's streams to the deflate encoder.
GW_DEVICE void lay_out_streams(const GwBatch& batch, const GwPredicting& predicting, const GwBatch& streams) {
    const u32 lane = lane_id(), index = blockIdx.x * WARPS + warp_id();
    if (index >= batch.chunk_count) return;
    const Predicted of(batch, predicting, index);
    if (predicting.is_second_try && !(of.is_predicted && of.prediction.is_redone)) return;
    GwChunkHead& head = of.prediction.header.head;
    const u32 elements = of.format.chunk_elements, tiles = of.format.tiles_per_chunk;

    u32 escapes = 0, length = 0;
    u64 offset = 0;
    if (of.is_predicted) {
        u32* counts = array_at<u32>(predicting.counts_dev) + of.places.first_count;
        const u32 pieces = (elements - 1) / PIECE + 1;
        for (u32 i = lane; i - lane < pieces; i += 32) {
            const u32 count = i < pieces ? counts[i] : 0, through = escapes + warp_scan(count);
            if (i < pieces) counts[i] = through - count;
            escapes = __shfl_sync(ALL, through, 31);
        }
        const u32 symbols = symbol_bytes(elements, head.symbol_bits), planes = of.planes();
        length = lane == 0 ? symbols : lane <= planes ? escapes : 0;
        offset = of.offset(lane, escapes);
        __syncwarp();
        if (lane == 0) counts[pieces] = head.escapes = escapes;
        // The samples can miss that most residuals are large. Without symbols, the streams always fit.
        if (symbols + u64(planes) * escapes > u64(elements) * of.format.element_bytes) {
            if (lane == 0) head.symbol_bits = 0, of.prediction.is_redone = 1;
            return;
        }
    }

    const u32 first_stream = index * predicting.streams_each, stream = first_stream + lane;
    if (lane < predicting.streams_each) {
        GwFormat format = {};
        format.chunk_elements = length, format.element_bytes = format.number_bytes = 1;
        format.tiles_per_chunk = length == 0 ? 0 : (length - 1) / GW_SEGMENT_BYTES + 1;
        array_at<GwFormat>(streams.formats_dev)[stream] = format;
        GwGeometry& geometry = array_at<GwGeometry>(streams.geometries_dev)[stream];
        geometry.ndim = 1, geometry.axes[0] = {length, length, 0, 1};
        const u32 block = of.places.first_block + lane * tiles;
        array_at<GwChunk>(streams.chunks_dev)[stream] = {of.places.streams_dev + offset, stream, stream, length, block, block, 0};
    }
    for (u32 block = lane; of.is_predicted && block < (1 + of.format.element_bytes) * tiles; block += 32)
        array_at<u32>(streams.owners_dev)[of.places.first_block + block] = first_stream + block / tiles;
}

// Moves the escapes of one warp's pieces of a tile, and takes from each what its symbol stands for.
template <class Escape>
GW_DEVICE void gather_escapes_as(const Predicted& of, const u32* counts, u32 tile) {
    constexpr u32 IN_FLIGHT = 4, PIECES = GW_SEGMENT_BYTES / PIECE;
    const u32 pieces = (of.format.chunk_elements - 1) / PIECE + 1, planes = of.planes();
    const u32 escapes = of.prediction.header.head.escapes;
    const u32 top = escape_symbol(of.prediction.header.head.symbol_bits);
    u8* first_plane = array_at<u8>(of.places.streams_dev) + of.offset(1, escapes);
    const u64 plane_bytes = of.offset(2, escapes) - of.offset(1, escapes);
#pragma unroll 1
    for (u32 piece = tile * PIECES + threadIdx.x / 32; piece < min(pieces, (tile + 1) * PIECES); piece += WARPS) {
        const u32 before = counts[piece], count = counts[piece + 1] - before;
        const Escape* from = array_at<const Escape>(of.places.escapes_dev) + piece * PIECE;
#pragma unroll 1
        for (u32 first = lane_id(); first < count; first += 32 * IN_FLIGHT) {
            Escape values[IN_FLIGHT];
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; i++) values[i] = from[min(first + 32 * i, count - 1)] - top;
#pragma unroll 1
            for (u32 plane = 0; plane < planes; plane++) {
#pragma unroll
                for (u32 i = 0; i < IN_FLIGHT; i++)
                    if (first + 32 * i < count) first_plane[plane * plane_bytes + before + first + 32 * i] = u8(values[i] >> 8 * plane);
            }
        }
    }
}

// The launch has the thread blocks of the whole batch.
GW_DEVICE void gather_escapes(const GwBatch& batch, const GwPredicting& predicting) {
    const Predicted of(batch, predicting, chunk_of_block(batch, blockIdx.x));
    if (!of.is_predicted || of.planes() == 0) return;
    const u32* counts = array_at<const u32>(predicting.counts_dev) + of.places.first_count;
    const u32 tile = blockIdx.x - of.chunk.first_block;
    switch (of.format.element_bytes) {
        case 1:
            return gather_escapes_as<u8>(of, counts, tile);
        case 2:
            return gather_escapes_as<u16>(of, counts, tile);
        case 4:
            return gather_escapes_as<u32>(of, counts, tile);
        default:
            return gather_escapes_as<u64>(of, counts, tile);
    }
}

// One thread finds a chunk's stored size. Unless the chunk is rounded to a lattice, the deflate encoder has
// also measured it without prediction, and the smaller form is kept. The other form's streams get the size 0,
// so that they are not packed.
GW_DEVICE void size_predicted(const GwBatch& batch, const GwPredicting& predicting, const GwBatch& streams,
                              const GwBatch& shuffled) {
    const u32 index = blockIdx.x * GW_BLOCK_THREADS + threadIdx.x;
    if (index >= batch.chunk_count) return;
    const Predicted of(batch, predicting, index);
    u32* stream_sizes = array_at<u32>(streams.sizes_dev) + index * predicting.streams_each;
    u32& size = array_at<u32>(batch.sizes_dev)[index];
    u64 predicted = sizeof(GwPredictedHeader);
    for (u32 stream = 0; stream < predicting.streams_each; stream++)
        predicted += of.prediction.header.stream_bytes[stream] = stream_sizes[stream];

    if (of.format.rounding == GW_TO_LATTICE) {
        size = predicted == sizeof(GwPredictedHeader) && of.prediction.zero_is_fill ? 0 : u32(predicted);
        return;
    }
    u32& unpredicted = array_at<u32>(shuffled.sizes_dev)[index];
    if (of.is_predicted && unpredicted != 0 && predicted < sizeof(GwChunkHead) + unpredicted) {
        size = u32(predicted), unpredicted = 0;
        return;
    }
    size = unpredicted == 0 ? 0 : sizeof(GwChunkHead) + unpredicted;
    for (u32 stream = 0; stream < predicting.streams_each; stream++) stream_sizes[stream] = 0;
    of.prediction.header.head = {GW_PREDICTOR_VERSION, GW_SHUFFLED, u8(of.format.element_bytes), 0, of.format.chunk_elements, 0, 0};
}

// One thread writes a chunk's header, and tells the deflate encoder where the chunk's streams go.
GW_DEVICE void head_predicted(const GwBatch& batch, const GwPredicting& predicting, const GwBatch& streams,
                              const GwBatch& shuffled) {
    const u32 index = blockIdx.x * GW_BLOCK_THREADS + threadIdx.x;
    if (index >= batch.chunk_count || array_at<const u32>(batch.sizes_dev)[index] == 0) return;
    u64 offset = array_at<const u64>(batch.offsets_dev)[index];
    GwPredictedHeader header = array_at<const GwPrediction>(predicting.predictions_dev)[index].header;
    const u32 bytes = header.head.method == GW_SHUFFLED ? sizeof header.head : sizeof header;
    header.head.checksum = header_checksum(header, bytes);
    struct Units {
        uint4 unit[sizeof header / sizeof(uint4)];
    } const units = same_bits<Units>(header);
#pragma unroll
    for (u32 i = 0; i < sizeof header / sizeof(uint4); i++)
        if (i * sizeof(uint4) < bytes) array_at<uint4>(batch.output_dev + offset)[i] = units.unit[i];
    offset += bytes;
    if (header.head.method == GW_SHUFFLED) {
        array_at<u64>(shuffled.offsets_dev)[index] = offset;
        return;
    }
#pragma unroll
    for (u32 stream = 0; stream < GW_MOST_STREAMS; offset += header.stream_bytes[stream++])
        if (stream < predicting.streams_each) array_at<u64>(streams.offsets_dev)[index * predicting.streams_each + stream] = offset;
}

}  // namespace gw
