// Decodes mutants of chunks, and encodes what they decode to. It prints how often each outcome occurred.
// Usage: fuzz ROUNDS CHUNK...
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include <map>
#include <vector>

#include "../../kernels/predictor.h"
#include "../../plugin/codec.h"
#include "../../plugin/deflate.h"

namespace {

using Bytes = std::vector<uint8_t>;
constexpr size_t MOST_BYTES = 1 << 18;

uint32_t below(size_t end) {
    static uint64_t state = 1;
    state = state * 6364136223846793005 + 1442695040888963407;
    return uint32_t((state >> 32) * end >> 32);
}

void damage(uint8_t* bytes, size_t size) {
    for (uint32_t left = size == 0 ? 0 : 1 + below(3); left > 0; left--) {
        uint8_t& byte = bytes[below(size)];
        const uint32_t choices[] = {byte ^ 1u << below(8), below(256), 0, 255};
        byte = uint8_t(choices[below(4)]);
    }
}

// Returns the stream with other contents, and the right checksum for them.
Bytes with_other_contents(const Bytes& stream, size_t size) {
    Bytes contents(size), result(gw_predictor_bound(size));
    const char* error = gw::inflate(stream.data(), stream.size(), contents.data(), size);
    assert(error == nullptr);
    damage(contents.data(), size);
    result.resize(gw::deflate(contents.data(), 1, size, result.data(), result.size()));
    return result;
}

// Changes one stream or the header, and makes the header's sizes and checksum fit again.
Bytes mutant_of(const Bytes& seed) {
    GwPredictedHeader header;
    const char* error = gw_predictor_parse(seed.data(), seed.size(), &header);
    assert(error == nullptr);
    const GwChunkHead head = header.head;
    const bool is_shuffled = head.method == GW_SHUFFLED;
    const uint32_t header_bytes = is_shuffled ? sizeof head : sizeof header;
    const uint32_t chosen = is_shuffled ? 0 : below(head.element_bytes + 1), kind = below(5);

    Bytes chunk(header_bytes);
    const uint8_t* next = seed.data() + header_bytes;
    for (uint32_t i = 0; i < GW_MOST_STREAMS; i++) {
        Bytes stream(next, next + header.stream_bytes[i]);
        next += stream.size();
        if (i == chosen && !stream.empty()) {
            const size_t first = is_shuffled ? head.elements * head.element_bytes
                                             : gw::symbol_bytes(head.elements, head.symbol_bits);
            if (kind == 0) damage(stream.data(), stream.size());
            // A stream starts with the lengths of its codes.
            if (kind == 1) damage(stream.data(), stream.size() < 40 ? stream.size() : 40);
            if (kind == 2) stream.resize(below(stream.size() + 9));
            if (kind == 3) stream = with_other_contents(stream, i == 0 ? first : head.escapes);
        }
        header.stream_bytes[i] = uint32_t(stream.size());
        chunk.insert(chunk.end(), stream.begin(), stream.end());
    }
    if (kind == 4) damage(reinterpret_cast<uint8_t*>(&header), header_bytes);
    header.head.checksum = gw::header_checksum(header, header_bytes);
    memcpy(chunk.data(), &header, header_bytes);
    // A copy has no spare capacity, in which an overrun would go unseen.
    return Bytes(chunk.begin(),
                 below(50) == 0 ? chunk.begin() + below(header_bytes + 2) % chunk.size() : chunk.end());
}

// Encodes the first elements with a random shape and random hints, and checks that they come back.
void check_round_trip(const Bytes& elements, uint32_t width) {
    uint64_t shape[6];
    const uint32_t ndim = below(7);
    size_t count = 1;
    for (uint32_t axis = 0; axis < ndim; axis++)
        count *= shape[axis] = 1 + (below(elements.size() / width / count) >> below(10));
    GwChunkDescription description = {shape,    ndim, width,    below(3),
                                      below(2), 0,    below(2), int32_t(below(4000)) - 2000};
    memcpy(&description.fill, elements.data(), width < 8 ? width : 8);

    const Bytes given(elements.begin(), elements.begin() + count * width);
    Bytes chunk(gw_predictor_bound(given.size())), decoded(given.size());
    const size_t size = gw_predictor_encode(&description, given.data(), below(2), chunk.data());
    const char* error = gw_predictor_decode(chunk.data(), size, decoded.data(), decoded.size());
    assert(error == nullptr && decoded == given);
}

Bytes read_file(const char* path) {
    Bytes bytes(MOST_BYTES);
    FILE* file = fopen(path, "rb");
    bytes.resize(fread(bytes.data(), 1, bytes.size(), file));
    fclose(file);
    return bytes;
}

}  // namespace

int main(int count, char** arguments) {
    std::vector<Bytes> seeds;
    for (int i = 2; i < count; i++) seeds.push_back(read_file(arguments[i]));
    std::map<const char*, int> outcomes;
    for (int left = atoi(arguments[1]); left > 0; left--) {
        const Bytes chunk = mutant_of(seeds[below(seeds.size())]);
        GwPredictedHeader header;
        gw_predictor_parse(chunk.data(), chunk.size(), &header);
        const uint64_t claimed = uint64_t(header.head.elements) * header.head.element_bytes;
        Bytes elements(claimed > 0 && claimed <= MOST_BYTES ? claimed : 1);
        const char* error = gw_predictor_decode(chunk.data(), chunk.size(), elements.data(), elements.size());
        outcomes[error ? error : "decoded"]++;
        if (error == nullptr && below(8) == 0) check_round_trip(elements, header.head.element_bytes);
    }
    for (const auto& [outcome, times] : outcomes) printf("%7d %s\n", times, outcome);
}
