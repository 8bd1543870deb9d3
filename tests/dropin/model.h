/* Random datasets for random.c, each with a model of its values. */
#ifndef MODEL_H
#define MODEL_H

#include <float.h>
#include <math.h>

#include "chance.h"

enum { MAX_ELEMENT = 16 };

typedef struct {
    char name[32];
    hid_t file, id, access;
    /* The program's arrays have `memory_type`, which HDF5 may have to convert. */
    hid_t file_type, memory_type;
    size_t file_size, memory_size;
    int axes;
    hsize_t extent[MAX_AXES], limit[MAX_AXES], chunk[MAX_AXES];
    bool is_chunked, is_filtered, has_deflate, is_resizable, is_never_filled, is_cached;
    /* Parallel HDF5's own filtered write can misplace the chunks of a resizable dataset in the newest format.
     * Such a dataset gets only writes that gpuwrite must take, and the reference has it in the oldest format.
     */
    bool is_fragile;
    char fill[MAX_ELEMENT];
    /* The model has the elements of `extent`. An element is unknown if it is neither written nor filled. */
    char* values;
    bool* is_known;
    /* Of all writes so far, gpuwrite must have taken at least `least`, and at most `most`. */
    int writes, least, most;
    bool has_values;
} Dataset;

static size_t elements(const Dataset* d) { return product(d->axes, d->extent); }
static bool converts(const Dataset* d) { return H5Tequal(d->file_type, d->memory_type) == 0; }

static bool narrows(const Dataset* d) {
    return H5Tequal(d->file_type, H5T_NATIVE_FLOAT) > 0 && H5Tequal(d->memory_type, H5T_NATIVE_DOUBLE) > 0;
}

static hid_t compound(hid_t member, int count) {
    const size_t size = H5Tget_size(member);
    const hid_t type = OK(H5Tcreate(H5T_COMPOUND, count * size));
    for (int i = 0; i < count; i++) OK(H5Tinsert(type, (char[]){'x' + i, 0}, i * size, member));
    return type;
}

static void choose_types(Dataset* d, bool may_convert) {
    static hid_t pair, triple, small_pair;
    if (!pair) {
        pair = compound(H5T_NATIVE_DOUBLE, 2);
        triple = compound(H5T_NATIVE_INT32, 3);
        small_pair = compound(H5T_NATIVE_INT16, 2);
    }
    const hid_t types[] = {H5T_NATIVE_INT8,
                           H5T_NATIVE_UINT8,
                           H5T_NATIVE_INT16,
                           H5T_NATIVE_UINT32,
                           H5T_NATIVE_INT64,
                           H5T_NATIVE_FLOAT,
                           H5T_NATIVE_FLOAT,
                           H5T_NATIVE_DOUBLE,
                           H5T_NATIVE_DOUBLE,
                           H5T_STD_I32BE,
                           H5T_IEEE_F64BE,
                           pair,
                           triple,
                           small_pair};
    const hid_t conversions[][2] = {{H5T_NATIVE_INT64, H5T_NATIVE_INT16},
                                    {H5T_NATIVE_FLOAT, H5T_NATIVE_DOUBLE},
                                    {H5T_NATIVE_INT32, H5T_STD_I32BE},
                                    {H5T_NATIVE_UINT8, H5T_NATIVE_INT8}};
    d->memory_type = d->file_type = types[below(LENGTH(types))];
    if (one_in(6)) {
        d->memory_type = H5T_NATIVE_DOUBLE;
        d->file_type = H5T_NATIVE_FLOAT;
    } else if (may_convert && one_in(12)) {
        const hid_t* conversion = conversions[below(LENGTH(conversions))];
        d->memory_type = conversion[0];
        d->file_type = conversion[1];
    }
    d->file_size = H5Tget_size(d->file_type);
    d->memory_size = H5Tget_size(d->memory_type);
}

static void choose_shape(Dataset* d, hsize_t* maximum) {
    static const size_t LONGEST[MAX_AXES + 1] = {0, 3000, 70, 18, 9, 5, 4, 3, 3, 2};
    d->axes = one_in(10) ? between(5, MAX_AXES) : between(1, 4);
    /* Now and then a chunk has many blocks of deflate. */
    const size_t longest = LONGEST[d->axes] * (d->axes == 2 && one_in(8) ? 5 : 1);
    for (int axis = 0; axis < d->axes; axis++) {
        d->limit[axis] = between(1, longest);
        d->extent[axis] = d->is_resizable ? between(1, d->limit[axis]) : d->limit[axis];
        const size_t parts = d->axes > 4 ? between(1, 2) : between(1, d->axes == 1 ? 20 : 4);
        d->chunk[axis] = (d->limit[axis] + parts - 1) / parts;
        const bool is_unlimited = d->is_resizable && one_in(2);
        maximum[axis] = is_unlimited ? H5S_UNLIMITED : d->limit[axis];
        if (is_unlimited && d->axes <= 4 && one_in(4)) d->chunk[axis] = d->limit[axis] + below(4);
    }
}

/* Adds deflate, shuffle and Fletcher-32, or some of them, in any order. */
static void choose_filters(Dataset* d, hid_t creation) {
    uint32_t* order = shuffled(3);
    if (one_in(2)) memcpy(order, (uint32_t[]){0, 1, 2}, 3 * sizeof *order);
    for (int i = 0; i < 3; i++) {
        if (order[i] == 0 && !one_in(3)) OK(H5Pset_shuffle(creation));
        if (order[i] == 1 && !one_in(15)) d->has_deflate = OK(H5Pset_deflate(creation, between(1, 6))) >= 0;
        if (order[i] == 2 && one_in(2)) OK(H5Pset_fletcher32(creation));
    }
    d->is_filtered = H5Pget_nfilters(creation) > 0;
    free(order);
}

static void choose_fill(Dataset* d, hid_t creation) {
    if (one_in(2)) {
        const uint64_t bits[] = {draw(), draw()};
        memcpy(d->fill, bits, sizeof d->fill);
        OK(H5Pset_fill_value(creation, d->file_type, d->fill));
    }
    const H5D_fill_time_t times[] = {H5D_FILL_TIME_IFSET, H5D_FILL_TIME_IFSET, H5D_FILL_TIME_ALLOC,
                                     H5D_FILL_TIME_NEVER};
    /* Without filters, IFSET can leave whatever was in that part of the file. */
    const H5D_fill_time_t time =
        d->is_filtered && !d->is_fragile ? times[below(LENGTH(times))] : H5D_FILL_TIME_ALLOC;
    OK(H5Pset_fill_time(creation, time));
    d->is_never_filled = time == H5D_FILL_TIME_NEVER;
    if (one_in(6)) OK(H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY));
}

/* Gives the model a new extent. The elements that are in both extents keep their values. */
static void resize_model(Dataset* d, const hsize_t* extent) {
    const size_t count = product(d->axes, extent);
    char* values = malloc(count * d->file_size + 1);
    bool* is_known = malloc(count + 1);
    for (size_t i = 0; i < count; i++) {
        size_t rest = i, old = 0, step = 1;
        bool is_kept = d->values != NULL;
        for (int axis = d->axes - 1; axis >= 0; rest /= extent[axis], step *= d->extent[axis--]) {
            is_kept &= rest % extent[axis] < d->extent[axis];
            old += rest % extent[axis] * step;
        }
        memcpy(values + i * d->file_size, is_kept ? d->values + old * d->file_size : d->fill, d->file_size);
        is_known[i] = is_kept ? d->is_known[old] : !d->is_never_filled;
    }
    free(d->values);
    free(d->is_known);
    d->values = values;
    d->is_known = is_known;
    memmove(d->extent, extent, d->axes * sizeof *extent);
}

static Dataset create_dataset(hid_t file, const char* name, bool is_parallel, bool has_fragile_indices) {
    Dataset d = {.file = file, .is_chunked = !one_in(20)};
    hsize_t maximum[MAX_AXES];
    const hid_t creation = OK(H5Pcreate(H5P_DATASET_CREATE));
    strcpy(d.name, name);
    d.is_resizable = d.is_chunked && one_in(2);
    choose_shape(&d, maximum);
    if (d.is_chunked) {
        OK(H5Pset_chunk(creation, d.axes, d.chunk));
        choose_filters(&d, creation);
    }
    /* Before version 1.14.2, parallel HDF5 cannot convert in a filtered write. */
    choose_types(&d, !is_parallel || !d.is_filtered);
    d.is_fragile = has_fragile_indices && d.is_filtered && d.is_resizable;
    choose_fill(&d, creation);
    d.access = OK(H5Pcreate(H5P_DATASET_ACCESS));
    d.is_cached = one_in(2);
    if (!d.is_cached) OK(H5Pset_chunk_cache(d.access, 0, 0, 1));
    const hid_t space = OK(H5Screate_simple(d.axes, d.extent, maximum));
    d.id = OK(H5Dcreate2(file, name, d.file_type, space, H5P_DEFAULT, creation, d.access));
    resize_model(&d, d.extent);
    OK(H5Sclose(space));
    OK(H5Pclose(creation));
    return d;
}

/* Makes the value that the write with this seed gives an element. It is the same on all ranks, so it does not
 * matter which rank wins where their selections overlap. */
static void make_value(const Dataset* d, uint64_t seed, size_t position, char* value) {
    static const double EXTREMES[] = {0.0,
                                      -0.0,
                                      FLT_MAX,
                                      -FLT_MAX,
                                      0x1.fffffe8p127,
                                      -1e300,
                                      1e300,
                                      0x1p128,
                                      0x1.ffffffp127,
                                      -0x1.fffffe0000001p127,
                                      INFINITY,
                                      -INFINITY,
                                      NAN,
                                      -NAN,
                                      FLT_MIN,
                                      0x1p-149,
                                      0x1p-150,
                                      0x1.8p-149,
                                      0x1.1p-150,
                                      DBL_MIN,
                                      1e-310,
                                      0x1.000001p0,
                                      0x1.000003p0,
                                      0x1.0000010000001p0};
    const uint64_t noise = scrambled(seed + position);
    uint64_t bits[] = {noise, scrambled(noise)};
    const int kind = seed % 8;
    if (kind == 0) bits[0] = bits[1] = seed;
    if (kind == 1) bits[0] = bits[1] = 0;
    if (kind >= 4) bits[0] = bits[1] = seed / 8 % 1000 + position / 3;
    if (kind >= 3 && narrows(d)) {
        const double number = kind == 3 ? EXTREMES[noise % LENGTH(EXTREMES)] : bits[0] / 7.0;
        memcpy(bits, &number, sizeof number);
    }
    memcpy(value, bits, d->memory_size);
    if (kind == 1 && seed % 16 == 1 && !converts(d)) memcpy(value, d->fill, d->file_size);
}

/* Converts packed elements in place, as HDF5 does. The array must have room for either type. */
static void convert(char* array, size_t count, hid_t from, hid_t to) {
    if (count && !H5Tequal(from, to)) OK(H5Tconvert(from, to, count, array, NULL, H5P_DEFAULT));
}

#endif
