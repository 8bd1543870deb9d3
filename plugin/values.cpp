// The values that an HDF5 file records with the filter, which describe the dataset's chunks to an encoder.
#include "codec.h"

namespace {

// The positions in the filter's values.
enum Value {
    VERSION,
    ELEMENT_BYTES,
    CLASS,
    HAS_FILL,
    FILL_LOW,
    FILL_HIGH,
    HAS_LATTICE,
    LATTICE,
    NDIM,
    SHAPE
};

// Describes a chunk of `bytes` bytes. Tools copy the values to datasets with other chunks, so those that do
// not fit are ignored.
GwChunkDescription describe(size_t count, const unsigned* values, size_t bytes, uint64_t* shape) {
    const auto value = [&](size_t at) {
        return at < count && values[VERSION] == GW_PREDICTOR_VERSION ? values[at] : 0;
    };
    GwChunkDescription description = {shape, 1, 1, GW_CLASS_INTEGER, 0, 0, 0, 0};
    const unsigned width = value(ELEMENT_BYTES);
    if (width >= 1 && width <= GW_MOST_ELEMENT_BYTES && bytes % width == 0) {
        description.element_bytes = width;
        description.element_class = value(CLASS);
        description.has_fill = value(HAS_FILL);
        description.fill = uint64_t(value(FILL_HIGH)) << 32 | value(FILL_LOW);
        description.has_lattice = value(HAS_LATTICE);
        description.lattice = int32_t(value(LATTICE));
    }

    const uint64_t elements = bytes / description.element_bytes;
    const unsigned ndim = value(NDIM) <= GW_MOST_AXES ? value(NDIM) : 0;
    uint64_t product = 1;
    for (unsigned axis = 0; axis < ndim && product <= elements; axis++)
        product *= shape[axis] = value(SHAPE + axis);
    if (product == elements) {
        description.ndim = ndim;
    } else {
        shape[0] = elements;
    }
    return description;
}

}  // namespace

size_t gw_predictor_values(const GwChunkDescription* description, unsigned* values) {
    static_assert(SHAPE + GW_MOST_AXES == GW_MOST_FILTER_VALUES);
    values[VERSION] = GW_PREDICTOR_VERSION;
    values[ELEMENT_BYTES] = description->element_bytes;
    values[CLASS] = description->element_class;
    values[HAS_FILL] = description->has_fill;
    values[FILL_LOW] = unsigned(description->fill);
    values[FILL_HIGH] = unsigned(description->fill >> 32);
    values[HAS_LATTICE] = description->has_lattice;
    values[LATTICE] = unsigned(description->lattice);
    values[NDIM] = description->ndim;
    for (uint32_t axis = 0; axis < description->ndim; axis++) values[SHAPE + axis] = unsigned(description->shape[axis]);
    return SHAPE + description->ndim;
}

size_t gw_predictor_encode_by_values(size_t count, const unsigned* values, const void* elements, size_t bytes,
                                     void* chunk) {
    uint64_t shape[GW_MOST_AXES];
    const GwChunkDescription description = describe(count, values, bytes, shape);
    return gw_predictor_encode(&description, elements, true, chunk);
}
