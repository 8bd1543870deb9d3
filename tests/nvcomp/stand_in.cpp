// A stand-in for libnvcomp, made of the system's zstd and LZ4 libraries, so that our side of those
// codecs can be tested on the emulator. It refuses what nvCOMP leaves undefined.
//
//   STAND_IN_VERSION   what it claims to be (6000)
//   STAND_IN_SCRATCH   the scratch space that any zstd call takes, before that for its inputs (1 MiB)
//   STAND_IN_FAILS     it fails on inputs of this many bytes
#include <algorithm>
#include <cstdlib>
#include <vector>

#include "api.h"

extern "C" {
int cuMemcpyDtoHAsync_v2(void* to, const void* from_dev, size_t bytes, void* stream);
int cuMemcpyHtoDAsync_v2(void* to_dev, const void* from, size_t bytes, void* stream);
size_t ZSTD_compress(void* to, size_t room, const void* from, size_t bytes, int level);
size_t ZSTD_decompress(void* to, size_t room, const void* from, size_t bytes);
int LZ4_decompress_safe(const char* from, char* to, int bytes, int room);
int LZ4_compress_default(const char* from, char* to, int bytes, int room);
}

namespace {

constexpr NvcStatus INVALID = 10, CANNOT_COMPRESS = 19;
using Bytes = std::vector<char>;

size_t setting(const char* name, size_t otherwise) {
    const char* value = getenv(name);
    return value ? strtoull(value, nullptr, 10) : otherwise;
}

// The emulator refuses a copy that is not within an allocation, or not in a context.
template <class T>
T get(const T* from_dev) {
    T value;
    if (cuMemcpyDtoHAsync_v2(&value, from_dev, sizeof value, nullptr)) abort();
    return value;
}

void put(void* to_dev, const void* from, size_t bytes) {
    if (cuMemcpyHtoDAsync_v2(to_dev, from, bytes, nullptr)) abort();
}

template <class Algorithm>
size_t scratch_for(size_t count, size_t total) {
    return Algorithm::least_scratch() + 4096 * count + total;
}

struct Zstd {
    static size_t least_scratch() { return setting("STAND_IN_SCRATCH", 1 << 20); }
    static size_t bound(size_t bytes) { return bytes + bytes / 256 + 64; }
    static size_t compress(const Bytes& from, Bytes& to) {
        return ZSTD_compress(to.data(), to.size(), from.data(), from.size(), 1);
    }
    static size_t scratch_to_decompress(size_t count, size_t largest) { return count * (1000 + 3 * largest); }
    static size_t decompress(const Bytes& from, Bytes& to) {
        return ZSTD_decompress(to.data(), to.size(), from.data(), from.size());
    }
};

struct Lz4 {
    static size_t least_scratch() { return 0; }
    static size_t bound(size_t bytes) { return bytes + bytes / 255 + 16; }
    static size_t compress(const Bytes& from, Bytes& to) {
        return LZ4_compress_default(from.data(), to.data(), from.size(), to.size());
    }
    static size_t scratch_to_decompress(size_t, size_t) { return 0; }
    static size_t decompress(const Bytes& from, Bytes& to) {
        return LZ4_decompress_safe(from.data(), to.data(), from.size(), to.size());
    }
};

template <class Algorithm>
NvcStatus compress(const void* const* inputs_dev, const size_t* input_bytes_dev, size_t largest, size_t count,
                   void* scratch_dev, size_t scratch_bytes, void* const* outputs_dev,
                   size_t* output_bytes_dev, NvcStatus* statuses_dev) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        Bytes input(get(input_bytes_dev + i)), output(Algorithm::bound(input.size()), 0x5a);
        const void* input_dev = get(inputs_dev + i);
        if (input.size() > largest || uintptr_t(input_dev) % 4 != 0) return INVALID;
        if (cuMemcpyDtoHAsync_v2(input.data(), input_dev, input.size(), nullptr)) return INVALID;
        const size_t bytes = Algorithm::compress(input, output);
        const NvcStatus status = input.size() == setting("STAND_IN_FAILS", 0) ? CANNOT_COMPRESS : NVC_SUCCESS;
        put(get(outputs_dev + i), output.data(), output.size());
        put(output_bytes_dev + i, &bytes, sizeof bytes);
        put(statuses_dev + i, &status, sizeof status);
        total += input.size();
    }
    if (scratch_bytes < scratch_for<Algorithm>(count, total)) return INVALID;
    put(static_cast<char*>(scratch_dev) + scratch_bytes - 1, "", 1);
    return NVC_SUCCESS;
}

// nvCOMP may do anything with a damaged input, so the stand-in ends the process on one.
template <class Algorithm>
NvcStatus decompress(const void* const* inputs_dev, const size_t* input_bytes_dev, const size_t* rooms_dev,
                     size_t* output_bytes_dev, size_t count, void* scratch_dev, size_t scratch_bytes,
                     void* const* outputs_dev, NvcStatus* statuses_dev) {
    for (size_t i = 0; i < count; i++) {
        Bytes input(get(input_bytes_dev + i)), output(get(rooms_dev + i));
        if (cuMemcpyDtoHAsync_v2(input.data(), get(inputs_dev + i), input.size(), nullptr)) return INVALID;
        if (scratch_bytes < Algorithm::scratch_to_decompress(count, output.size())) return INVALID;
        const size_t bytes = Algorithm::decompress(input, output);
        if (bytes > output.size()) abort();
        const NvcStatus status = bytes == setting("STAND_IN_FAILS", 0) ? INVALID : NVC_SUCCESS;
        if (status == NVC_SUCCESS) put(get(outputs_dev + i), output.data(), bytes);
        put(output_bytes_dev + i, &bytes, sizeof bytes);
        put(statuses_dev + i, &status, sizeof status);
    }
    if (scratch_bytes > 0) put(static_cast<char*>(scratch_dev) + scratch_bytes - 1, "", 1);
    return uintptr_t(scratch_dev) % 8 == 0 ? NVC_SUCCESS : INVALID;
}

}  // namespace

#define ENTRIES(Name, Algorithm)                                                                            \
    NvcStatus nvcompBatched##Name##CompressGetTempSize(size_t count, size_t, NvcOptions, size_t* bytes,     \
                                                       size_t total, void*) {                               \
        return *bytes = scratch_for<Algorithm>(count, total), NVC_SUCCESS;                                  \
    }                                                                                                       \
    NvcStatus nvcompBatched##Name##CompressGetMaxOutputChunkSize(size_t bytes, NvcOptions, size_t* bound) { \
        return *bound = Algorithm::bound(bytes), NVC_SUCCESS;                                               \
    }                                                                                                       \
    NvcStatus nvcompBatched##Name##CompressAsync(                                                           \
        const void* const* inputs, const size_t* input_bytes, size_t largest, size_t count, void* scratch,  \
        size_t scratch_bytes, void* const* outputs, size_t* output_bytes, NvcOptions, NvcStatus* statuses,  \
        void*) {                                                                                            \
        return compress<Algorithm>(inputs, input_bytes, largest, count, scratch, scratch_bytes, outputs,    \
                                   output_bytes, statuses);                                                 \
    }                                                                                                       \
    NvcStatus nvcompBatched##Name##DecompressGetTempSize(size_t count, size_t largest, NvcOptions,          \
                                                         size_t* bytes, size_t, void*) {                    \
        return *bytes = Algorithm::scratch_to_decompress(count, largest), NVC_SUCCESS;                      \
    }                                                                                                       \
    NvcStatus nvcompBatched##Name##DecompressGetRequiredAlignments(NvcOptions, NvcAlignments* alignments) { \
        return *alignments = {1, 1, 8}, NVC_SUCCESS;                                                        \
    }                                                                                                       \
    NvcStatus nvcompBatched##Name##DecompressAsync(                                                         \
        const void* const* inputs, const size_t* input_bytes, const size_t* rooms, size_t* output_bytes,    \
        size_t count, void* scratch, size_t scratch_bytes, void* const* outputs, NvcOptions,                \
        NvcStatus* statuses, void*) {                                                                       \
        return decompress<Algorithm>(inputs, input_bytes, rooms, output_bytes, count, scratch,              \
                                     scratch_bytes, outputs, statuses);                                     \
    }

extern "C" {

NvcStatus nvcompGetProperties(NvcProperties* properties) {
    return *properties = {uint32_t(setting("STAND_IN_VERSION", 6000)), 13000}, NVC_SUCCESS;
}

const char* nvcompGetStatusString(NvcStatus) { return "the stand-in refuses"; }

ENTRIES(Zstd, Zstd)
ENTRIES(LZ4, Lz4)

}  // extern "C"
