// The HDF5 filter plugin. It calls nothing of HDF5, so one file serves every version and every private copy.
#include <stdlib.h>

#include "codec.h"

namespace {

// These are H5Z_FLAG_REVERSE, H5PL_TYPE_FILTER, H5Z_CLASS_T_VERS and H5Z_class2_t.
constexpr unsigned DECODING = 0x100;
constexpr int FILTER_PLUGIN = 0, CLASS_VERSION = 1;
struct FilterClass {
    int version;
    int id;
    unsigned encoder_present;
    unsigned decoder_present;
    const char* name;
    void* can_apply;
    void* set_local;
    size_t (*filter)(unsigned flags, size_t count, const unsigned* values, size_t bytes, size_t* capacity,
                     void** buffer);
};

// Replaces the buffer with its encoded or decoded form, and returns that form's size, or 0 on failure.
size_t filter(unsigned flags, size_t count, const unsigned* values, size_t bytes, size_t* capacity,
              void** buffer) {
    const bool is_decoding = flags & DECODING;
    GwPredictedHeader header;
    if (is_decoding && gw_predictor_parse(*buffer, bytes, &header) != nullptr) return 0;
    const uint64_t plain_bytes =
        is_decoding ? uint64_t(header.head.elements) * header.head.element_bytes : bytes;
    // HDF5 does not tell a filter what size it expects, so the limit is that of its chunks.
    if (plain_bytes > UINT32_MAX) return 0;
    const size_t space = is_decoding ? plain_bytes : gw_predictor_bound(bytes);
    void* result = malloc(space);
    if (result == nullptr) return 0;

    size_t size;
    if (is_decoding) {
        size = gw_predictor_decode(*buffer, bytes, result, space) == nullptr ? space : 0;
    } else {
        size = gw_predictor_encode_by_values(count, values, *buffer, bytes, result);
    }
    if (size == 0) {
        free(result);
        return 0;
    }
    free(*buffer);
    *buffer = result;
    *capacity = space;
    return size;
}

constexpr FilterClass FILTER = {
    CLASS_VERSION, GW_PREDICTOR_FILTER, true, true, GW_PREDICTOR_FILTER_NAME, nullptr, nullptr, filter};

}  // namespace

extern "C" int H5PLget_plugin_type() { return FILTER_PLUGIN; }

extern "C" const void* H5PLget_plugin_info() { return &FILTER; }
