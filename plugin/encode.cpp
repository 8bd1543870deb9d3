// Turns elements into a chunk: elements > codes > residuals > streams.
#include "codec.h"
#include "deflate.h"
#include "elements.h"
#include "plan.h"

namespace gw {
namespace {

template <int W>
void shuffle(const uint8_t* __restrict elements, size_t count, uint8_t* __restrict planes) {
    for (int byte = 0; byte < W; byte++)
        for (size_t i = 0; i < count; i++)
            planes[byte * count + i] = uint8_t(load<W>(elements, i) >> 8 * byte);
}

void shuffle(const uint8_t* elements, size_t count, size_t width, uint8_t* planes) {
    if (with_width(width, [&](auto w) { shuffle<decltype(w)::value>(elements, count, planes); })) return;
    for (size_t i = 0; i < count; i++)
        for (size_t byte = 0; byte < width; byte++) planes[byte * count + i] = elements[i * width + byte];
}

template <int W>
void make_codes(const Coder<W> coder, const uint8_t* __restrict elements, size_t count,
                uint8_t* __restrict codes) {
    for (size_t i = 0; i < count; i++) store<W>(codes, i, Unsigned<W>(coder.code(load<W>(elements, i))));
}

template <int W>
void take_difference(GwDifference difference, const uint8_t* __restrict from, size_t count,
                     uint8_t* __restrict to) {
    const size_t stride = difference.stride, period = stride * difference.length;
    for (size_t i = stride; i < count; i++) store<W>(to, i, load<W>(from, i) - load<W>(from, i - stride));
    for (size_t first = 0; first < count; first += period)
        memcpy(to + first * W, from + first * W, stride * W);
}

// Packs symbols of a byte each. The count is rounded up to whole bytes of `packed`.
template <int BITS>
void pack(const uint8_t* __restrict symbols, size_t count, uint8_t* __restrict packed) {
    constexpr int PER_BYTE = 8 / BITS;
    for (size_t i = 0; i < (count + PER_BYTE - 1) / PER_BYTE; i++) {
        uint8_t byte = 0;
        for (int j = 0; j < PER_BYTE; j++) byte |= symbols[i * PER_BYTE + j] << j * BITS;
        packed[i] = byte;
    }
}

// Splits residuals into packed symbols and escapes, and returns the number of escapes.
template <int W>
uint32_t split(const GwChunkHead head, const uint8_t* __restrict residuals, uint8_t* __restrict packed,
               uint8_t* __restrict escapes) {
    using U = Unsigned<W>;
    if (head.symbol_bits == 0) {
        for (size_t i = 0; i < head.elements; i++)
            store<W>(escapes, i, U(Word<W>::zigzag(load<W>(residuals, i))));
        return head.elements;
    }
    const U top = U(escape_symbol(head.symbol_bits));
    size_t escaped = 0;
    for (size_t first = 0; first < head.elements; first += TILE) {
        const size_t count = std::min(TILE, head.elements - first);
        const auto zigzagged = [&](size_t i) { return U(Word<W>::zigzag(load<W>(residuals, first + i))); };
        uint8_t symbols[TILE] = {};
        for (size_t i = 0; i < count; i++) symbols[i] = uint8_t(std::min(zigzagged(i), top));
        with_width(head.symbol_bits, [&](auto bits) {
            pack<decltype(bits)::value>(symbols, count, packed + first / 8 * bits);
        });
        for_each_symbol(symbols, count, uint8_t(top),
                        [&](size_t i) { store<W>(escapes, escaped++, zigzagged(i) - top); });
    }
    return uint32_t(escaped);
}

bool is_zero(const uint8_t* data, size_t bytes) {
    return bytes == 0 || (data[0] == 0 && memcmp(data, data + 1, bytes - 1) == 0);
}

// Returns the chunk's size, or 0 if it does not fit. `scratch` has 2 * W + 1 bytes for each element.
template <int W>
size_t encode_predicted(GwPredictedHeader header, const uint8_t* elements, uint8_t* scratch, uint8_t* chunk,
                        size_t capacity) {
    GwChunkHead& head = header.head;
    const size_t count = head.elements;
    uint8_t *values = scratch, *spare = scratch + count * W, *packed = scratch + 2 * count * W;
    make_codes(Coder<W>(header), elements, count, values);
    for (const GwDifference& difference : header.differences) {
        if (difference.length == 0) continue;
        take_difference<W>(difference, values, count, spare);
        std::swap(values, spare);
    }
    head.escapes = split<W>(head, values, packed, spare);
    shuffle<W>(spare, head.escapes, values);

    size_t size = sizeof header;
    for (size_t i = 0; i <= W; i++) {
        const uint8_t* data = i == 0 ? packed : values + (i - 1) * head.escapes;
        const size_t bytes = i == 0 ? symbol_bytes(head.elements, head.symbol_bits) : head.escapes;
        if (is_zero(data, bytes)) continue;
        header.stream_bytes[i] = uint32_t(deflate(data, 1, bytes, chunk + size, capacity - size));
        if (header.stream_bytes[i] == 0) return 0;
        size += header.stream_bytes[i];
    }
    head.checksum = header_checksum(header, sizeof header);
    memcpy(chunk, &header, sizeof header);
    return size;
}

// Returns 0 if the shape has no elements, or too many.
uint32_t count_elements(const GwChunkDescription& description) {
    uint32_t count = 1;
    for (uint32_t axis = 0; axis < description.ndim; axis++)
        if (__builtin_mul_overflow(count, description.shape[axis], &count)) return 0;
    return count;
}

}  // namespace
}  // namespace gw

size_t gw_predictor_encode(const GwChunkDescription* description, const void* elements, int tries_shuffled,
                           void* chunk) {
    using namespace gw;
    const uint32_t count = count_elements(*description), width = description->element_bytes;
    if (count == 0 || width == 0 || width > GW_MOST_ELEMENT_BYTES) return 0;
    const size_t bytes = size_t(count) * width,
                 capacity = std::min<size_t>(gw_predictor_bound(bytes), UINT32_MAX);
    const Scratch scratch(2 * bytes + count);
    if (scratch.bytes == nullptr) return 0;
    const uint8_t* from = static_cast<const uint8_t*>(elements);
    uint8_t* to = static_cast<uint8_t*>(chunk);

    size_t predicted = 0;
    if (description->element_class < GW_CLASS_OTHER) {
        const DefaultFloatEnvironment environment;
        with_width(width, [&](auto w) {
            constexpr int W = decltype(w)::value;
            predicted = encode_predicted<W>(Planner<W>(*description, from, count).header(), from,
                                            scratch.bytes, to, capacity);
        });
    }
    if (predicted > 0 && !tries_shuffled) return predicted;

    constexpr size_t HEAD = sizeof(GwChunkHead);
    shuffle(from, count, width, scratch.bytes);
    if (predicted > 0) {
        const size_t measured = deflate(scratch.bytes, width, count, nullptr, predicted);
        if (measured == 0 || HEAD + measured > predicted) return predicted;
    }
    gw_predictor_shuffled_head(width, count, to);
    const size_t stream_bytes = deflate(scratch.bytes, width, count, to + HEAD, capacity - HEAD);
    return stream_bytes == 0 ? 0 : HEAD + stream_bytes;
}
