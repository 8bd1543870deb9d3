/* The last rank alone prints what each file among the arguments holds, as a line of JSON. With -f first, it
 * makes faulty calls on the file instead, and prints their messages. */
#include "harness.h"

#include <math.h>

static gpuwrite_reader* reader;

static void print_numbers(const char* key, const int64_t* values, int64_t count) {
    printf("\"%s\": [", key);
    for (int64_t i = 0; i < count; i++) printf("%s%" PRId64, i ? ", " : "", values[i]);
    printf("], ");
}

static void print_texts(const char* const* texts, int64_t count) {
    printf("[");
    for (int64_t i = 0; i < count; i++) printf("%s\"%s\"", i ? ", " : "", texts[i]);
    printf("]");
}

static void print_floats(const double* values, int64_t count) {
    printf("[");
    for (int64_t i = 0; i < count; i++)
        printf(isnan(values[i]) ? "%s\"NaN\"" : "%s%.17g", i ? ", " : "", values[i]);
    printf("]");
}

static void print_attributes(const char* object) {
    int64_t count;
    const char* const* names;
    OK(gpuwrite_list_attributes(reader, object, &count, &names));
    printf("{");
    for (int64_t i = 0; i < count; i++) {
        gpuwrite_attribute found = gpuwrite_default_attribute();
        double values[16];
        const char* text;
        printf("%s\"%s\": ", i ? ", " : "", names[i]);
        OK(gpuwrite_describe_attribute(reader, object, names[i], &found));
        REQUIRE(found.count <= (int64_t)LENGTH(values) && (found.dtype == 0) == (found.texts != NULL));
        if (gpuwrite_get_attribute(reader, object, names[i], GPUWRITE_FLOAT64, found.count, values) == 0) {
            print_floats(values, found.count);
        } else if (gpuwrite_get_text(reader, object, names[i], &text) == 0) {
            printf("\"%s\"", text);
        } else {
            print_texts(found.texts, found.count);
        }
    }
    printf("}");
}

static void print_chunks(const char* key, const char* name, int64_t step, const double* range) {
    gpuwrite_chunks chunks = gpuwrite_default_chunks();
    OK(gpuwrite_list_chunks(reader, name, step, range, &chunks));
    printf("\"%s\": {", key);
    print_numbers("offsets", chunks.offsets, chunks.count * chunks.ndim);
    print_numbers("shapes", chunks.shapes, chunks.count * chunks.ndim);
    print_numbers("bytes", chunks.stored_bytes, chunks.count);
    printf("\"count\": %" PRId64 "}, ", chunks.count);
}

static gpuwrite_kind print_description(const char* name, int64_t step) {
    gpuwrite_description found = gpuwrite_default_description();
    OK(gpuwrite_describe(reader, name, step, &found));
    printf("{\"kind\": %d, \"dtype\": %d, ", (int)found.kind, (int)found.dtype);
    print_numbers("shape", found.shape, found.ndim);
    print_numbers("chunks", found.chunks, found.ndim);
    if (found.dtype != 0) print_chunks("stored", name, step, NULL);
    if (found.dtype != 0) print_chunks("from 100 to 200", name, step, (double[]){100, 200});
    if (found.fill_value && found.dtype == GPUWRITE_FLOAT32)
        printf("\"fill\": %g, ", *(const float*)found.fill_value);
    printf("\"rel_error\": %g, \"predictor\": %d, ", found.rel_error, (int)found.predictor);
    printf("\"rounding\": [%d, %g], \"dims\": ", (int)found.keep_bits, found.abs_error);
    print_texts(found.dims, found.ndim);
    printf("}");
    return (gpuwrite_kind)found.kind;
}

static void print_contents(void) {
    int64_t steps, dataset_count, group_count;
    const double* times;
    const char *const *datasets, *const *groups, *const *again;
    OK(gpuwrite_list_steps(reader, &steps, &times));
    OK(gpuwrite_list_datasets(reader, &dataset_count, &datasets));
    OK(gpuwrite_list_groups(reader, &group_count, &groups));
    printf("{\"attributes\": {\"/\": ");
    print_attributes("/");
    for (int64_t i = 0; i < group_count + dataset_count; i++) {
        const char* object = i < group_count ? groups[i] : datasets[i - group_count];
        printf(", \"%s\": ", object);
        print_attributes(object);
    }
    /* Each dataset is described as a whole, and then step by step. */
    printf("}, \"datasets\": {");
    for (int64_t i = 0; i < dataset_count; i++) {
        printf("%s\"%s\": [", i ? ", " : "", datasets[i]);
        const gpuwrite_kind kind = print_description(datasets[i], GPUWRITE_NO_STEP);
        for (int64_t step = 0; kind != GPUWRITE_FIXED && step < steps; step++)
            printf(", "), print_description(datasets[i], step);
        printf("]");
    }
    printf("}, \"groups\": ");
    print_texts(groups, group_count);
    printf(", \"times\": ");
    print_floats(times, steps);
    printf("}\n");
    /* Asking again takes no more memory. */
    OK(gpuwrite_list_datasets(reader, &dataset_count, &again));
    REQUIRE(again == datasets);
}

#define REFUSED(call) REQUIRE((call) == GPUWRITE_ERROR_INVALID), puts(gpuwrite_message())

static void make_faulty_calls(void) {
    gpuwrite_description description = gpuwrite_default_description(), sizeless = {0};
    gpuwrite_chunks chunks = gpuwrite_default_chunks();
    const char* text = NULL;
    int64_t count = 0;
    int8_t small[2] = {0};
    REFUSED(gpuwrite_list_steps(reader, NULL, NULL));
    REFUSED(gpuwrite_list_attributes(reader, "nothing", &count, NULL));
    REFUSED(gpuwrite_describe(reader, NULL, 0, &description));
    REFUSED(gpuwrite_describe(reader, "nothing", 0, &description));
    REFUSED(gpuwrite_describe(reader, "fields/u", 3, &description));
    REFUSED(gpuwrite_describe(reader, "fields/u", -2, &description));
    REFUSED(gpuwrite_describe(reader, "sparse", 0, &description));
    REFUSED(gpuwrite_describe(reader, "fields/u", 0, NULL));
    REFUSED(gpuwrite_describe(reader, "fields/u", 0, &sizeless));
    REFUSED(gpuwrite_list_chunks(reader, "fields/u", 0, (double[]){2, 1}, &chunks));
    REFUSED(gpuwrite_get_attribute(reader, "/", "nothing", GPUWRITE_INT8, 2, small));
    REFUSED(gpuwrite_get_attribute(reader, "/", "title", GPUWRITE_INT8, GPUWRITE_SCALAR, small));
    REFUSED(gpuwrite_get_attribute(reader, "fields", "levels", GPUWRITE_INT8, GPUWRITE_SCALAR, small));
    REFUSED(gpuwrite_get_attribute(reader, "fields", "levels", GPUWRITE_INT8, 2, small));
    REFUSED(gpuwrite_get_attribute(reader, "fields", "levels", GPUWRITE_INT16, 2, NULL));
    REFUSED(gpuwrite_get_text(reader, "fields", "levels", &text));
    REFUSED(gpuwrite_read_batch(reader, -1, NULL, NULL, NULL, NULL, NULL));
    REFUSED(gpuwrite_read_batch(reader, 1, NULL, NULL, NULL, NULL, NULL));
    REQUIRE(count == 0 && description.ndim == 0 && !text && small[0] == 0 && small[1] == 0);
    REQUIRE(gpuwrite_list_groups(NULL, &count, NULL) == GPUWRITE_ERROR_INVALID);
    REQUIRE(gpuwrite_read(NULL, "sparse", 0, NULL, NULL, NULL) == GPUWRITE_ERROR_INVALID);

    /* Nothing is put beyond the size that a struct has. */
    description.size = offsetof(gpuwrite_description, shape);
    OK(gpuwrite_describe(reader, "fields/u", 0, &description));
    REQUIRE(description.ndim == 3 && description.shape[0] == 0);
}

int main(int argc, char** argv) {
    start_mpi();
    gpuwrite_context* context = start_gpuwrite(MPI_COMM_WORLD);
    const int is_faulty = argc > 1 && strcmp(argv[1], "-f") == 0;
    for (int i = 1 + is_faulty; i < argc && rank == ranks - 1; i++) {
        OK(gpuwrite_open_reader(context, argv[i], GPUWRITE_LOCAL, NULL, &reader));
        is_faulty ? make_faulty_calls() : print_contents();
        OK(gpuwrite_close_reader(reader));
    }
    OK(gpuwrite_finalize(context));
    return MPI_Finalize();
}
