/* Makes the reads that reads.py has put in the file RANK.calls. For each call, RANK.results gets its status,
 * its message, and all of each array that it was given. */
#include "script.h"

enum { OPEN, READ, STOP };
enum { MOST = 500 };

static FILE* results;
static gpuwrite_reader* reader;
static gpuwrite_access access;

static void put(const void* from, int64_t count) {
    REQUIRE(fwrite(&count, sizeof count, 1, results) == 1);
    REQUIRE(count == 0 || fwrite(from, count, 1, results) == 1);
}

static void put_status(gpuwrite_status status) {
    char text[1024];
    if (access == GPUWRITE_COLLECTIVE) agreed(status);
    snprintf(text, sizeof text, "%d %s", (int)status, status == GPUWRITE_OK ? "" : gpuwrite_message());
    put(text, strlen(text));
}

static void open_reader(gpuwrite_context* context) {
    gpuwrite_reader_options options = gpuwrite_default_reader_options();
    size_t length;
    const char* path = bytes(&length);
    access = (gpuwrite_access)number();
    options.io = number();
    OK(gpuwrite_close_reader(reader));
    put_status(gpuwrite_open_reader(context, path, access, &options, &reader));
}

static void read_blocks(void) {
    static const char* names[MOST];
    static char *arrays[MOST], *copies[MOST];
    static void* data[MOST];
    static size_t lengths[MOST];
    static int64_t steps[MOST];
    static gpuwrite_block blocks[MOST];
    const int count = number();
    int has_steps = 0;
    REQUIRE(count <= MOST);
    for (int i = 0; i < count; i++) {
        names[i] = bytes(&lengths[i]);
        has_steps |= (steps[i] = number()) != GPUWRITE_NO_STEP;
        blocks[i] = gpuwrite_default_block();
        blocks[i].dtype = number();
        numbers(blocks[i].offset);
        blocks[i].ndim = numbers(blocks[i].shape);
        numbers(blocks[i].ghosts_before);
        numbers(blocks[i].ghosts_after);
        numbers(blocks[i].strides);
        arrays[i] = bytes(&lengths[i]);
        /* Every third array stays on the host. */
        copies[i] = i % 3 == 2 ? arrays[i] : (char*)placed(arrays[i], lengths[i]);
        const int64_t start = number();
        data[i] = copies[i] ? copies[i] + start : NULL;
    }
    put_status(count > 1
                   ? gpuwrite_read_batch(reader, count, names, has_steps ? steps : NULL, data, blocks, NULL)
                   : gpuwrite_read(reader, names[0], steps[0], data[0], count ? blocks : NULL, NULL));
    for (int i = 0; i < count; i++) {
        fetch(arrays[i], copies[i], lengths[i]);
        put(arrays[i], lengths[i]);
    }
}

int main(void) {
    char name[32];
    start_mpi();
    gpuwrite_context* context = start_gpuwrite(MPI_COMM_WORLD);
    open_script();
    snprintf(name, sizeof name, "%d.results", rank);
    REQUIRE((results = fopen(name, "wb")) != NULL);
    for (int call; (call = number()) != STOP;) call == OPEN ? open_reader(context) : read_blocks();
    REQUIRE(fclose(results) == 0);
    /* This closes the last reader. */
    OK(gpuwrite_finalize(context));
    return MPI_Finalize();
}
