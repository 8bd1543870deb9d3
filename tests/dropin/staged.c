/* Passes each kind of memory to calls that gpuwrite leaves to HDF5, and to calls that HDF5 refuses.
 *
 *     staged FILE
 *
 * The program prints what the refused calls leave on HDF5's error stack. */
#include <stddef.h>

#include "harness.h"

enum { COUNT = 1000 };

typedef struct {
    int32_t id;
    double mass;
    int16_t place[3];
} Particle;

static const hsize_t EXTENT = COUNT, CHUNK = COUNT / 4;
static hid_t group, line;
static Memory memory;
static int32_t ramp[COUNT];

static void write_all(hid_t dataset, hid_t type, hid_t transfer, const void* array, size_t bytes) {
    void *copy = placed(memory, array, bytes), *after = malloc(bytes);
    OK(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, transfer, copy));
    take_back(memory, after, copy, bytes);
    REQUIRE(memcmp(after, array, bytes) == 0);
    free(after);
}

/* The buffer first gets what `array` holds. */
static void read_all(hid_t dataset, hid_t type, hid_t transfer, void* array, size_t bytes) {
    void* copy = placed(memory, array, bytes);
    OK(H5Dread(dataset, type, H5S_ALL, H5S_ALL, transfer, copy));
    take_back(memory, array, copy, bytes);
}

static void round_trip(const char* name, hid_t type, hid_t space, hid_t creation) {
    strcpy(doing, name);
    int32_t found[COUNT] = {0};
    const size_t bytes = H5Sget_simple_extent_npoints(space) * H5Tget_size(type);
    const hid_t dataset = OK(H5Dcreate2(group, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT));
    write_all(dataset, type, H5P_DEFAULT, ramp, bytes);
    read_all(dataset, type, H5P_DEFAULT, found, bytes);
    REQUIRE(memcmp(found, ramp, bytes) == 0);
    OK(H5Dclose(dataset));
}

static void layouts_and_types(void) {
    const hid_t compact = H5Pcreate(H5P_DATASET_CREATE), scaled = H5Pcreate(H5P_DATASET_CREATE);
    const hid_t scalar = H5Screate(H5S_SCALAR), text = H5Tcopy(H5T_C_S1);
    OK(H5Pset_layout(compact, H5D_COMPACT));
    OK(H5Pset_chunk(scaled, 1, &CHUNK));
    OK(H5Pset_scaleoffset(scaled, H5Z_SO_INT, H5Z_SO_INT_MINBITS_DEFAULT));
    OK(H5Pset_deflate(scaled, 1));
    OK(H5Tset_size(text, 3));
    round_trip("contiguous", H5T_NATIVE_INT32, line, H5P_DEFAULT);
    round_trip("compact", H5T_NATIVE_INT32, line, compact);
    round_trip("scaled", H5T_NATIVE_INT32, line, scaled);
    round_trip("scalar", H5T_NATIVE_INT32, scalar, H5P_DEFAULT);
    round_trip("array", H5Tarray_create2(H5T_NATIVE_INT32, 1, &EXTENT), scalar, H5P_DEFAULT);
    round_trip("text", text, line, H5P_DEFAULT);
}

/* A read of some members must leave the others in the buffer as they were. */
static void compounds(void) {
    strcpy(doing, "compounds");
    static Particle particles[COUNT], found[COUNT];
    const hid_t all = H5Tcreate(H5T_COMPOUND, sizeof(Particle)),
                some = H5Tcreate(H5T_COMPOUND, sizeof(Particle));
    OK(H5Tinsert(all, "id", offsetof(Particle, id), H5T_NATIVE_INT32));
    OK(H5Tinsert(all, "mass", offsetof(Particle, mass), H5T_NATIVE_DOUBLE));
    OK(H5Tinsert(all, "place", offsetof(Particle, place),
                 H5Tarray_create2(H5T_NATIVE_INT16, 1, (hsize_t[]){3})));
    OK(H5Tinsert(some, "mass", offsetof(Particle, mass), H5T_NATIVE_DOUBLE));
    const hid_t packed = H5Tcopy(all);
    OK(H5Tpack(packed));
    for (int i = 0; i < COUNT; i++) {
        particles[i] = (Particle){i, i / 4.0, {1, 2, i}};
        found[i] = (Particle){-1, -1, {-1, -1, -1}};
    }
    const hid_t dataset = create_compressed(group, "particles", packed, 1, &EXTENT, &CHUNK);
    write_all(dataset, all, H5P_DEFAULT, particles, sizeof particles);
    read_all(dataset, some, H5P_DEFAULT, found, sizeof found);
    for (int i = 0; i < COUNT; i++)
        REQUIRE(found[i].mass == i / 4.0 && found[i].id == -1 && found[i].place[2] == -1);
    OK(H5Dclose(dataset));
}

static void transforms(void) {
    strcpy(doing, "transforms");
    int32_t found[COUNT] = {0};
    const hid_t transfer = H5Pcreate(H5P_DATASET_XFER);
    OK(H5Pset_data_transform(transfer, "2*x+1"));
    const hid_t dataset = create_compressed(group, "transformed", H5T_NATIVE_INT32, 1, &EXTENT, &CHUNK);
    write_all(dataset, H5T_NATIVE_INT32, transfer, ramp, sizeof ramp);
    read_all(dataset, H5T_NATIVE_INT32, transfer, found, sizeof found);
    for (int i = 0; i < COUNT; i++) REQUIRE(found[i] == 4 * ramp[i] + 3);
    OK(H5Dclose(dataset));
}

static void attributes(void) {
    strcpy(doing, "attributes");
    int64_t found[COUNT] = {0};
    const hid_t attribute = OK(H5Acreate2(group, "ramp", H5T_NATIVE_INT32, line, H5P_DEFAULT, H5P_DEFAULT));
    void *source = placed(memory, ramp, sizeof ramp), *target = placed(memory, found, sizeof found);
    OK(H5Awrite(attribute, H5T_NATIVE_INT32, source));
    OK(H5Aread(attribute, H5T_NATIVE_INT64, target));
    take_back(memory, found, target, sizeof found);
    for (int i = 0; i < COUNT; i++) REQUIRE(found[i] == ramp[i]);
    OK(H5Aclose(attribute));
}

/* The chunk's mask says that it has skipped both filters. A write to half of it must keep the other half. */
static void direct_chunks(void) {
    strcpy(doing, "direct chunks");
    int32_t found[COUNT] = {0};
    uint32_t mask = 0;
    size_t bytes = CHUNK * sizeof *ramp;
    hid_t dataset = create_compressed(group, "direct", H5T_NATIVE_INT32, 1, &EXTENT, &CHUNK);
    void *source = placed(memory, ramp, bytes), *target = placed(memory, found, bytes);
    OK(H5Dwrite_chunk(dataset, H5P_DEFAULT, 3, &CHUNK, bytes, source));
#if H5_VERSION_GE(2, 0, 0)
    OK(H5Dread_chunk(dataset, H5P_DEFAULT, &CHUNK, &mask, target, &bytes));
#else
    OK(H5Dread_chunk(dataset, H5P_DEFAULT, &CHUNK, &mask, target));
#endif
    take_back(memory, found, target, bytes);
    REQUIRE(memcmp(found, ramp, bytes) == 0);
    /* HDF5 1.10 gives the right mask only once the dataset has been opened again. */
    OK(H5Dclose(dataset));
    dataset = OK(H5Dopen2(group, "direct", H5P_DEFAULT));
    const hsize_t half = CHUNK / 2;
    const hid_t part = H5Scopy(line);
    OK(H5Sselect_hyperslab(part, H5S_SELECT_SET, &CHUNK, NULL, &half, NULL));
    OK(H5Dwrite(dataset, H5T_NATIVE_INT32, part, part, H5P_DEFAULT, placed(memory, ramp, sizeof ramp)));
    read_all(dataset, H5T_NATIVE_INT32, H5P_DEFAULT, found, sizeof found);
    for (size_t i = 0; i < COUNT; i++)
        REQUIRE(found[i] == (i / CHUNK != 1 ? 0 : i < CHUNK + half ? ramp[i] : ramp[i - CHUNK]));
    OK(H5Dclose(dataset));
}

static herr_t print_entry(unsigned depth, const H5E_error2_t* entry, void* unused) {
    (void)unused;
    return printf("  %u %s: %s\n", depth, entry->func_name, entry->desc) < 0;
}

static void require_refusal(const char* what, herr_t status) {
    strcpy(doing, what);
    REQUIRE(status < 0);
    printf("%s\n", what);
    OK(H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, print_entry, NULL));
}

static void refusals(const char* path) {
    const hid_t file = OK(H5Fopen(path, H5F_ACC_RDWR, H5P_DEFAULT)), type = H5T_NATIVE_INT32;
    hid_t dataset = OK(H5Dopen2(file, "host/transformed", H5P_DEFAULT));
    const hid_t half = H5Screate_simple(1, (hsize_t[]){COUNT / 2}, NULL), outside = H5Scopy(line);
    OK(H5Sselect_hyperslab(outside, H5S_SELECT_SET, (hsize_t[]){COUNT - 1}, NULL, (hsize_t[]){COUNT / 2},
                           NULL));
    void* buffer = placed(memory, ramp, sizeof ramp);
    OK(H5Eset_auto2(H5E_DEFAULT, NULL, NULL));
    require_refusal("unequal sizes", H5Dwrite(dataset, type, half, line, H5P_DEFAULT, buffer));
    require_refusal("past the extent", H5Dwrite(dataset, type, half, outside, H5P_DEFAULT, buffer));
    require_refusal("read past the extent", H5Dread(dataset, type, half, outside, H5P_DEFAULT, buffer));
    require_refusal("no conversion", H5Dwrite(dataset, H5T_C_S1, H5S_ALL, H5S_ALL, H5P_DEFAULT, buffer));
    require_refusal("no buffer", H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, NULL));
    require_refusal("no dataset", H5Dwrite(line, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, ramp));
    require_refusal("no properties", H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, line, buffer));
    OK(H5Dclose(dataset));
    OK(H5Fclose(file));
    dataset = OK(H5Dopen2(OK(H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT)), "host/transformed", H5P_DEFAULT));
    require_refusal("read only", H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, buffer));
}

int main(int argc, char** argv) {
    REQUIRE(argc == 2);
    for (int i = 0; i < COUNT; i++) ramp[i] = 0x01010101 + 7 * i;
    line = OK(H5Screate_simple(1, &EXTENT, NULL));
    const hid_t file = OK(H5Fcreate(argv[1], H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
    for (Memory wanted = HOST; wanted < MEMORIES; wanted++) {
        memory = nearest(wanted);
        group = OK(H5Gcreate2(file, MEMORY_NAMES[wanted], H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
        layouts_and_types();
        compounds();
        transforms();
        attributes();
        direct_chunks();
        OK(H5Gclose(group));
    }
    OK(H5Fclose(file));
    memory = nearest(DEVICE);
    refusals(argv[1]);
    return 0;
}
