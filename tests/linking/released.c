/* This program is built against the released header, and writes and reads with today's library. */
#include "harness.h"

/* Each struct is followed by bytes of 0xff, where a later version has more fields. */
#define FOLLOWED(type, name, defaults) \
    struct {                           \
        type value;                    \
        unsigned char after[256];      \
    } name;                            \
    memset(&name, 0xff, sizeof name);  \
    name.value = defaults

/* A call that fills in a struct must leave those bytes alone. */
#define REQUIRE_ONES_BEHIND(name) \
    for (size_t i = 0; i < sizeof name.after; i++) REQUIRE(name.after[i] == 0xff)

static const float FILL = -1;

static void write_file(gpuwrite_context* context) {
    gpuwrite_file* file;
    gpuwrite_dataset* u;
    const float values[] = {9, 1.0625f, 2, 9, 9, 3, 4, 9};
    const int32_t levels[] = {5, 7};
    const int64_t shape[] = {2 * ranks, 3}, offset[] = {2 * rank, 1}, mine[] = {2, 2};

    FOLLOWED(gpuwrite_file_options, storing, gpuwrite_default_file_options());
    FOLLOWED(gpuwrite_dataset_options, defining, gpuwrite_default_dataset_options());
    FOLLOWED(gpuwrite_block, slab, gpuwrite_slab(2, offset, mine, 0));
    FOLLOWED(gpuwrite_state, state, gpuwrite_default_state());
    /* This size shows that the compiler has found the released header, and not today's. */
    REQUIRE(sizeof defining.value == 224);
    storing.value.io = GPUWRITE_IO_MPI;
    storing.value.no_sync = storing.value.no_statistics = 1;
    defining.value.chunks[0] = 2, defining.value.chunks[1] = 3;
    defining.value.fill_value = &FILL;
    defining.value.codec = GPUWRITE_CODEC_NONE;
    defining.value.keep_bits = 2;
    defining.value.dims[0] = "y", defining.value.dims[1] = "x";
    defining.value.origin[0] = 10, defining.value.origin[1] = 20;
    defining.value.spacing[0] = 0.5, defining.value.spacing[1] = 0.25;
    defining.value.effort = GPUWRITE_EFFORT_HIGH;
    slab.value.dtype = GPUWRITE_FLOAT32;
    slab.value.ghosts_before[1] = slab.value.ghosts_after[1] = 1;

    OK(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, &storing.value, &file));
    OK(gpuwrite_define(file, "fields/u", GPUWRITE_STEPS, GPUWRITE_FLOAT32, 2, shape, 1, &slab.value,
                       &defining.value, &u));
    OK(gpuwrite_set_attribute(file, "fields", "levels", GPUWRITE_INT32, 2, levels));
    OK(gpuwrite_set_text(file, "fields/u", "units", "K"));
    OK(gpuwrite_begin_step(file, 0.5));
    OK(gpuwrite_write(u, values, &slab.value, NULL));
    OK(gpuwrite_end_step(file));
    OK(gpuwrite_poll(file, &state.value));
    REQUIRE(state.value.steps == 1 && state.value.time == 0.5);
    REQUIRE_ONES_BEHIND(state);
    OK(gpuwrite_close(file));
}

static void read_values(gpuwrite_reader* reader) {
    const int64_t offset[] = {2 * rank, 0}, row[] = {1, 3}, next[] = {2 * rank + 1, 0};
    float first[] = {9, 9, 9, 9, 9}, rows[2][3];

    FOLLOWED(gpuwrite_block, slab, gpuwrite_slab(2, offset, row, 0));
    slab.value.dtype = GPUWRITE_FLOAT32;
    slab.value.ghosts_before[1] = slab.value.ghosts_after[1] = 1;
    OK(gpuwrite_read(reader, "fields/u", 0, first, &slab.value, NULL));
    REQUIRE(memcmp(first, (float[]){9, FILL, 1, 2, 9}, sizeof first) == 0);

    /* The library must step through an array of blocks by their released size. */
    const gpuwrite_block blocks[] = {gpuwrite_slab(2, next, row, 0), gpuwrite_slab(2, offset, row, 0)};
    const char* names[] = {"fields/u", "fields/u"};
    const int64_t steps[] = {0, 0};
    void* data[] = {rows[0], rows[1]};
    OK(gpuwrite_read_batch(reader, 2, names, steps, data, blocks, NULL));
    REQUIRE(memcmp(rows, (float[]){FILL, 3, 4, FILL, 1, 2}, sizeof rows) == 0);

    REQUIRE(gpuwrite_refuse_read(reader, "no memory") == GPUWRITE_ERROR_INVALID);
    REQUIRE(strstr(gpuwrite_message(), "no memory") != NULL);
}

static int is_listed(const char* name, int64_t count, const char* const* names) {
    for (int64_t i = 0; i < count; i++) {
        if (strcmp(names[i], name) == 0) return 1;
    }
    return 0;
}

static void list_contents(gpuwrite_reader* reader) {
    int64_t count;
    const double* times;
    const char* const* names;
    OK(gpuwrite_list_steps(reader, &count, &times));
    REQUIRE(count == 1 && times[0] == 0.5);
    OK(gpuwrite_list_datasets(reader, &count, &names));
    REQUIRE(is_listed("fields/u", count, names));
    OK(gpuwrite_list_groups(reader, &count, &names));
    REQUIRE(is_listed("fields", count, names));
    OK(gpuwrite_list_attributes(reader, "fields", &count, &names));
    REQUIRE(is_listed("levels", count, names));
}

static void describe_dataset(gpuwrite_reader* reader) {
    FOLLOWED(gpuwrite_description, description, gpuwrite_default_description());
    const gpuwrite_description* u = &description.value;
    OK(gpuwrite_describe(reader, "fields/u", 0, &description.value));
    REQUIRE(u->kind == GPUWRITE_STEPS && u->dtype == GPUWRITE_FLOAT32 && u->ndim == 2);
    REQUIRE(u->shape[0] == 2 * ranks && u->shape[1] == 3 && u->chunks[0] == 2 && u->chunks[1] == 3);
    REQUIRE(strcmp(u->dims[0], "y") == 0 && strcmp(u->dims[1], "x") == 0);
    REQUIRE(*(const float*)u->fill_value == FILL && u->keep_bits == 2 && u->abs_error == 0);
    REQUIRE_ONES_BEHIND(description);

    FOLLOWED(gpuwrite_chunks, chunks, gpuwrite_default_chunks());
    OK(gpuwrite_list_chunks(reader, "fields/u", 0, NULL, &chunks.value));
    REQUIRE(chunks.value.count == ranks && chunks.value.ndim == 2);
    REQUIRE(chunks.value.offsets[2 * rank] == 2 * rank && chunks.value.shapes[2 * rank + 1] == 3);
    REQUIRE(chunks.value.stored_bytes[rank] == 2 * 3 * sizeof(float));
    REQUIRE_ONES_BEHIND(chunks);
}

static void get_attributes(gpuwrite_reader* reader) {
    double levels[2];
    const char* units;
    OK(gpuwrite_get_attribute(reader, "fields", "levels", GPUWRITE_FLOAT64, 2, levels));
    REQUIRE(levels[0] == 5 && levels[1] == 7);
    OK(gpuwrite_get_text(reader, "fields/u", "units", &units));
    REQUIRE(strcmp(units, "K") == 0);

    FOLLOWED(gpuwrite_attribute, attribute, gpuwrite_default_attribute());
    OK(gpuwrite_describe_attribute(reader, "fields", "levels", &attribute.value));
    REQUIRE(attribute.value.count == 2 && attribute.value.dtype == GPUWRITE_INT32 && !attribute.value.texts);
    OK(gpuwrite_describe_attribute(reader, "fields/u", "units", &attribute.value));
    REQUIRE(attribute.value.count == 1 && strcmp(attribute.value.texts[0], "K") == 0);
    REQUIRE_ONES_BEHIND(attribute);
}

int main(void) {
    gpuwrite_context* context;
    gpuwrite_reader* reader;
    start_mpi();

    FOLLOWED(gpuwrite_options, options, test_options());
    options.value.memory = 1 << 28;
    OK(gpuwrite_init(MPI_COMM_WORLD, &options.value, &context));
    write_file(context);

    FOLLOWED(gpuwrite_reader_options, reading, gpuwrite_default_reader_options());
    OK(gpuwrite_open_reader(context, "out.h5", GPUWRITE_COLLECTIVE, &reading.value, &reader));
    read_values(reader);
    list_contents(reader);
    describe_dataset(reader);
    get_attributes(reader);
    OK(gpuwrite_close_reader(reader));
    OK(gpuwrite_finalize(context));
    return MPI_Finalize();
}
