// The headers of predicted chunks, and the differences that suit a shape.
#include "codec.h"

#include "elements.h"

namespace {

// The GPU's decoder sums along an axis in one thread, so a long axis starts afresh after this many elements.
constexpr uint32_t LONGEST_SLOWEST_AXIS = 1024;

bool has_valid_coder(const GwPredictedHeader& header) {
    bool is_valid = false;
    gw::with_width(header.head.element_bytes, [&](auto width) {
        is_valid = gw::Coder<decltype(width)::value>::is_valid(header.head.method, header.parameter);
    });
    return is_valid;
}

bool is_valid_shuffled(const GwChunkHead& head) {
    const bool has_size = head.element_bytes >= 1 && head.element_bytes <= GW_MOST_ELEMENT_BYTES;
    return has_size && head.symbol_bits == 0 && head.escapes == 0;
}

bool is_valid_predicted(const GwPredictedHeader& header) {
    const GwChunkHead& head = header.head;
    if (!has_valid_coder(header)) return false;
    if (head.symbol_bits > 8 || (head.symbol_bits & (head.symbol_bits - 1)) != 0) return false;
    if (head.symbol_bits == 0 ? head.escapes != head.elements : head.escapes > head.elements) return false;
    for (const GwDifference& difference : header.differences)
        if (difference.length > 0 && difference.stride == 0) return false;
    for (uint32_t stream = head.element_bytes + 1; stream < GW_MOST_STREAMS; stream++)
        if (header.stream_bytes[stream] != 0) return false;
    return true;
}

}  // namespace

size_t gw_predictor_bound(size_t bytes) { return bytes + bytes / 2048 + 128; }

void gw_predictor_shuffled_head(uint32_t element_bytes, uint32_t elements, void* chunk) {
    GwPredictedHeader header = {};
    header.head = {GW_PREDICTOR_VERSION, GW_SHUFFLED, uint8_t(element_bytes), 0, elements, 0, 0};
    header.head.checksum = gw::header_checksum(header, sizeof header.head);
    memcpy(chunk, &header, sizeof header.head);
}

const char* gw_predictor_parse(const void* chunk, size_t chunk_bytes, GwPredictedHeader* header) {
    *header = {};
    GwChunkHead& head = header->head;
    if (chunk_bytes < sizeof head) return "it is shorter than its header";
    memcpy(&head, chunk, sizeof head);
    if (head.version != GW_PREDICTOR_VERSION) return "it is damaged, or needs a newer release of gpuwrite";

    const bool is_shuffled = head.method == GW_SHUFFLED;
    const uint32_t header_bytes = is_shuffled ? sizeof head : sizeof *header;
    if (chunk_bytes < header_bytes) return "it is shorter than its header";
    memcpy(header, chunk, header_bytes);
    if (head.checksum != gw::header_checksum(*header, header_bytes)) return "its header's checksum is wrong";
    if (!(is_shuffled ? is_valid_shuffled(head) : is_valid_predicted(*header)))
        return "its header is invalid";

    if (is_shuffled) header->stream_bytes[0] = uint32_t(chunk_bytes - header_bytes);
    uint64_t total = header_bytes;
    for (const uint32_t bytes : header->stream_bytes) total += bytes;
    if (total != chunk_bytes || total == sizeof head) return "its size is not the one that its header gives";
    return nullptr;
}

uint32_t gw_predictor_candidates(const uint64_t* shape, uint32_t ndim, GwDifference* candidates) {
    GwDifference found[GW_MOST_CANDIDATES + 1];
    uint32_t count = 0;
    uint64_t stride = 1;
    for (uint32_t axis = ndim; axis-- > 0; stride *= shape[axis]) {
        if (shape[axis] < 2 || stride * shape[axis] < 4) continue;
        found[count++] = {uint32_t(stride), uint32_t(shape[axis])};
        if (count <= GW_MOST_CANDIDATES) continue;
        // Of several axes that are equally short, the slowest is dropped.
        uint32_t shortest = 0;
        for (uint32_t i = 1; i < count; i++)
            if (found[i].length <= found[shortest].length) shortest = i;
        count--;
        memmove(found + shortest, found + shortest + 1, (count - shortest) * sizeof *found);
    }
    if (count == 0) return 0;
    GwDifference& slowest = found[count - 1];
    if (uint64_t(slowest.stride) * slowest.length == stride)
        slowest.length = std::min(slowest.length, LONGEST_SLOWEST_AXIS);
    memcpy(candidates, found, count * sizeof *found);
    return count;
}
