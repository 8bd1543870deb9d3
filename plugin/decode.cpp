// Turns a chunk into its elements: streams > residuals > codes > elements.
#include "codec.h"
#include "deflate.h"
#include "elements.h"

namespace gw {
namespace {

constexpr const char* NO_MEMORY = "there is not enough memory to decode it";
constexpr const char* WRONG_ESCAPES = "its number of escapes is wrong";

// Puts `count` elements together from byte planes that are `pitch` bytes apart.
template <int W>
void unshuffle(const uint8_t* __restrict planes, size_t pitch, size_t count, uint8_t* __restrict elements) {
    for (size_t i = 0; i < count; i++)
        for (int byte = 0; byte < W; byte++) elements[i * W + byte] = planes[byte * pitch + i];
}

const char* decode_shuffled(const GwPredictedHeader& header, const uint8_t* stream, uint8_t* elements) {
    const size_t count = header.head.elements, width = header.head.element_bytes;
    const Scratch planes(count * width);
    if (planes.bytes == nullptr) return NO_MEMORY;
    if (const char* error = inflate(stream, header.stream_bytes[0], planes.bytes, count * width))
        return error;
    if (with_width(width,
                   [&](auto w) { unshuffle<decltype(w)::value>(planes.bytes, count, count, elements); }))
        return nullptr;
    for (size_t i = 0; i < count; i++)
        for (size_t byte = 0; byte < width; byte++)
            elements[i * width + byte] = planes.bytes[byte * count + i];
    return nullptr;
}

// Gives each symbol a byte. The count is rounded up to whole bytes of `packed`.
template <int BITS>
void unpack(const uint8_t* __restrict packed, size_t count, uint8_t* __restrict symbols) {
    constexpr int PER_BYTE = 8 / BITS;
    for (size_t i = 0; i < (count + PER_BYTE - 1) / PER_BYTE; i++)
        for (int j = 0; j < PER_BYTE; j++)
            symbols[i * PER_BYTE + j] = packed[i] >> j * BITS & ((1 << BITS) - 1);
}

template <int W>
const char* restore_residuals(const GwChunkHead& head, const uint8_t* packed, const uint8_t* planes,
                              uint8_t* __restrict residuals) {
    using U = Unsigned<W>;
    const uint8_t top = uint8_t(escape_symbol(head.symbol_bits));
    uint8_t symbols[TILE] = {}, escapes[TILE * W];
    size_t used = 0;
    for (size_t first = 0; first < head.elements; first += TILE) {
        const size_t count = std::min(TILE, head.elements - first);
        uint8_t* tile = residuals + first * W;
        with_width(head.symbol_bits, [&](auto bits) {
            unpack<decltype(bits)::value>(packed + first / 8 * bits, count, symbols);
        });
        uint16_t escaped = 0;
        for (size_t i = 0; i < count; i++) escaped += symbols[i] == top;
        if (escaped > head.escapes - used) return WRONG_ESCAPES;
        unshuffle<W>(planes + used, head.escapes, escaped, escapes);
        used += escaped;

        const auto restore = [&](size_t i, U zigzagged) {
            store<W>(tile, i, U(Word<W>::unzigzag(zigzagged)));
        };
        if (escaped == count) {
            for (size_t i = 0; i < count; i++) restore(i, top + load<W>(escapes, i));
            continue;
        }
        for (size_t i = 0; i < count; i++) restore(i, symbols[i]);
        size_t escape = 0;
        for_each_symbol(symbols, count, top, [&](size_t i) { restore(i, top + load<W>(escapes, escape++)); });
    }
    return used == head.escapes ? nullptr : WRONG_ESCAPES;
}

template <int W>
void undo_difference(GwDifference difference, uint8_t* values, size_t count) {
    const uint64_t stride = difference.stride, period = stride * difference.length;
    if (difference.length < 2) return;
    for (uint64_t first = 0; first < count; first += period) {
        const uint64_t end = std::min<uint64_t>(count, first + period);
        if (stride == 1) {
            Unsigned<W> sum = 0;
#pragma GCC unroll 4
            for (size_t i = first; i < end; i++) store<W>(values, i, sum += load<W>(values, i));
        } else {
            for (uint64_t i = first + stride; i < end; i++)
                store<W>(values, i, load<W>(values, i) + load<W>(values, i - stride));
        }
    }
}

template <int W>
void restore_elements(const Coder<W> coder, uint8_t* values, size_t count) {
    using U = Unsigned<W>;
    if constexpr (W > 2) {
        if (coder.method == GW_ON_LATTICE) {
            // Nearly all integers stand for points, and a loop for those alone is vectorised.
            using L = decltype(coder.lattice);
            using F = typename Word<W>::Float;
            for (size_t first = 0; first < count; first += TILE) {
                const size_t size = std::min(TILE, count - first);
                uint8_t* tile = values + first * W;
                const U missing = coder.element(0);
                U codes[TILE], others = 0;
                memcpy(codes, tile, size * W);
                for (size_t i = 0; i < size; i++) {
                    const U integer = coder.integer_of_code(codes[i]);
                    const U point =
                        F::bits(coder.lattice.point(L::index_of(integer & (F::SMALLEST_NORMAL - 1))));
                    others |= (codes[i] != 0) & !L::is_stand_in(integer);
                    store<W>(tile, i, codes[i] == 0 ? missing : point);
                }
                for (size_t i = 0; others && i < size; i++)
                    if (!L::is_stand_in(coder.integer_of_code(codes[i])))
                        store<W>(tile, i, coder.element(codes[i]));
            }
            return;
        }
    }
    for (size_t i = 0; i < count; i++) store<W>(values, i, U(coder.element(load<W>(values, i))));
}

template <int W>
const char* decode_predicted(const GwPredictedHeader& header, const uint8_t* stream, uint8_t* elements) {
    const GwChunkHead& head = header.head;
    const size_t packed_bytes = symbol_bytes(head.elements, head.symbol_bits);
    const Scratch inflated(packed_bytes + size_t(head.escapes) * W);
    if (inflated.bytes == nullptr) return NO_MEMORY;
    uint8_t* next = inflated.bytes;
    for (int i = 0; i <= W; i++) {
        const size_t bytes = i == 0 ? packed_bytes : head.escapes;
        if (header.stream_bytes[i] == 0) {
            memset(next, 0, bytes);
        } else if (const char* error = inflate(stream, header.stream_bytes[i], next, bytes)) {
            return error;
        }
        stream += header.stream_bytes[i];
        next += bytes;
    }
    if (const char* error =
            restore_residuals<W>(head, inflated.bytes, inflated.bytes + packed_bytes, elements))
        return error;
    for (const GwDifference& difference : header.differences)
        undo_difference<W>(difference, elements, head.elements);
    restore_elements(Coder<W>(header), elements, head.elements);
    return nullptr;
}

}  // namespace
}  // namespace gw

const char* gw_predictor_decode(const void* chunk, size_t chunk_bytes, void* elements, size_t bytes) {
    GwPredictedHeader header;
    const char* error = gw_predictor_parse(chunk, chunk_bytes, &header);
    if (error != nullptr) return error;
    if (uint64_t(header.head.elements) * header.head.element_bytes != bytes)
        return "it holds the wrong number of bytes";
    const uint8_t* from = static_cast<const uint8_t*>(chunk);
    uint8_t* to = static_cast<uint8_t*>(elements);
    if (header.head.method == GW_SHUFFLED) return gw::decode_shuffled(header, from + sizeof header.head, to);

    const gw::DefaultFloatEnvironment environment;
    gw::with_width(header.head.element_bytes, [&](auto width) {
        error = gw::decode_predicted<decltype(width)::value>(header, from + sizeof header, to);
    });
    return error;
}
