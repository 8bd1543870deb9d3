// Compiles only if nvcomp-sys/api.h describes the same binary interface as NVIDIA's headers.
#include <nvcomp.h>

#include <type_traits>

#include "api.h"

// Tells whether a value of our type is passed in the same way as a value of NVIDIA's type.
template <class Ours, class Theirs>
struct Alike : std::bool_constant<std::is_same_v<Ours, Theirs> ||
                                  (sizeof(Ours) == sizeof(Theirs) && alignof(Ours) >= alignof(Theirs) &&
                                   ((std::is_class_v<Ours> && std::is_class_v<Theirs>) ||
                                    (std::is_integral_v<Ours> && std::is_enum_v<Theirs>)))> {};
template <class Ours, class Theirs>
struct Alike<Ours*, Theirs*> : std::disjunction<std::is_same<Ours, Theirs>, Alike<Ours, Theirs>> {};
template <>
struct Alike<void*, cudaStream_t> : std::true_type {};

template <class Result, class... Ours, class TheirResult, class... Theirs>
constexpr bool alike(Result (*)(Ours...), TheirResult (*)(Theirs...)) {
    return Alike<Result, TheirResult>::value && (Alike<Ours, Theirs>::value && ...);
}

#define DECLARES(Ours, theirs) static_assert(alike(static_cast<Ours*>(nullptr), theirs))
DECLARES(NvcGetProperties, nvcompGetProperties);
DECLARES(NvcStatusText, nvcompGetStatusString);
DECLARES(NvcScratchBytes, nvcompBatchedZstdCompressGetTempSize);
DECLARES(NvcScratchBytes, nvcompBatchedLZ4CompressGetTempSize);
DECLARES(NvcOutputBound, nvcompBatchedZstdCompressGetMaxOutputChunkSize);
DECLARES(NvcOutputBound, nvcompBatchedLZ4CompressGetMaxOutputChunkSize);
DECLARES(NvcCompress, nvcompBatchedZstdCompressAsync);
DECLARES(NvcCompress, nvcompBatchedLZ4CompressAsync);
DECLARES(NvcScratchBytes, nvcompBatchedZstdDecompressGetTempSize);
DECLARES(NvcScratchBytes, nvcompBatchedLZ4DecompressGetTempSize);
DECLARES(NvcGetAlignments, nvcompBatchedZstdDecompressGetRequiredAlignments);
DECLARES(NvcGetAlignments, nvcompBatchedLZ4DecompressGetRequiredAlignments);
DECLARES(NvcDecompress, nvcompBatchedZstdDecompressAsync);
DECLARES(NvcDecompress, nvcompBatchedLZ4DecompressAsync);

static_assert(offsetof(NvcAlignments, output) == offsetof(nvcompAlignmentRequirements_t, output));
static_assert(offsetof(NvcAlignments, scratch) == offsetof(nvcompAlignmentRequirements_t, temp));
static_assert(NVC_MAJOR == NVCOMP_VER_MAJOR && NVC_MAJOR == NVCOMP_VER / 1000);
static_assert(NVC_SUCCESS == nvcompSuccess);
static_assert(offsetof(NvcProperties, version) == offsetof(nvcompProperties_t, version));
// Options of zeros ask for plain bytes.
static_assert(NVCOMP_TYPE_CHAR == 0 && NVCOMP_BITSHUFFLE_NONE == 0);
// The encoder relies on these limits.
static_assert(nvcompZstdCompressionMaxAllowedChunkSize >= INT32_MAX);
static_assert(nvcompLZ4CompressionMaxAllowedChunkSize >= 65536);
static_assert(16 % nvcompZstdRequiredCompressionAlignment == 0);
static_assert(16 % nvcompLZ4RequiredCompressionAlignment == 0);
