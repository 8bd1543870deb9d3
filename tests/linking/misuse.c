/* Makes one faulty call after another, each only on the rank that the argument names. After each call, the
 * program requires that all ranks agree, prints "name|status|message", and goes on with the same file. */
#include "harness.h"

#include <math.h>

enum { COLUMNS = 6 };

static int guilty;
static gpuwrite_context* context;
static gpuwrite_file* file;
static gpuwrite_dataset* u;
static gpuwrite_block slab;
static int64_t shape[2];

static void report(const char* name, gpuwrite_status status) {
    agreed(status);
    if (rank == 0) printf("%s|%d|%s\n", name, (int)status, status == GPUWRITE_OK ? "" : gpuwrite_message());
    fflush(stdout);
}

/* A good call's arguments are in a struct `a`, which `fault` then spoils on the guilty rank. */
#define CASE(name, fault, call) \
    do {                        \
        a = good;               \
        if (guilty) fault;      \
        report(name, call);     \
    } while (0)

static void initialising(void) {
    gpuwrite_context* made;
    struct {
        gpuwrite_options options;
        gpuwrite_context** out;
    } a, good = {test_options(), &made};
#define INIT(name, fault) CASE("init " name, fault, gpuwrite_init(MPI_COMM_WORLD, &a.options, a.out))
    INIT("without a place for the result", a.out = NULL);
    INIT("with negative memory", a.options.memory = -1);
    INIT("with negative host memory", a.options.host_memory = -2);
    INIT("with an unknown device", a.options.device = 77);
    INIT("with options of no size", a.options.size = 0);
}

static void opening(void) {
    gpuwrite_file* made;
    struct {
        const char* path;
        int mode;
        gpuwrite_file_options options;
        gpuwrite_file** out;
    } a, good = {"other.h5", GPUWRITE_CREATE, gpuwrite_default_file_options(), &made};
#define OPEN(name, fault) \
    CASE("open " name, fault, gpuwrite_open(context, a.path, (gpuwrite_mode)a.mode, &a.options, a.out))
    OPEN("without a path", a.path = NULL);
    OPEN("without a place for the result", a.out = NULL);
    OPEN("another path", a.path = "third.h5");
    OPEN("in an unknown mode", a.mode = 77);
    OPEN("in another mode", a.mode = GPUWRITE_OVERWRITE);
    OPEN("with an unknown io", a.options.io = -3);
    OPEN("with an unknown number of files", a.options.files = -3);
    OPEN("with another number of files", a.options.files = 2);
    OPEN("with a negative stripe size", a.options.stripe_size = -65536);
}

static void defining(void) {
    gpuwrite_dataset* made;
    const int64_t negative[] = {-4, COLUMNS}, longer[] = {shape[0] + 1, COLUMNS};
    struct {
        const char* name;
        int kind, dtype, ndim;
        const int64_t* shape;
        int64_t count;
        const gpuwrite_block* blocks;
        gpuwrite_dataset_options options;
        gpuwrite_dataset** out;
    } a, good = {
             "w",  GPUWRITE_STEPS, GPUWRITE_FLOAT32, 2, shape, 1, &slab, gpuwrite_default_dataset_options(),
             &made};
#define DEFINE(text, fault)                                                                             \
    CASE("define " text, fault,                                                                         \
         gpuwrite_define(file, a.name, (gpuwrite_kind)a.kind, (gpuwrite_dtype)a.dtype, a.ndim, a.shape, \
                         a.count, a.blocks, &a.options, a.out))
    DEFINE("without a name", a.name = NULL);
    DEFINE("with a name that is not UTF-8", a.name = "\xff");
    DEFINE("with another name", a.name = "x");
    DEFINE("without a shape", a.shape = NULL);
    DEFINE("with a negative length", a.shape = negative);
    DEFINE("with another shape", a.shape = longer);
    DEFINE("with a negative ndim", a.ndim = -1);
    DEFINE("with too many axes", a.ndim = GPUWRITE_MAX_DIMS + 1);
    DEFINE("with an unknown kind", a.kind = 77);
    DEFINE("with another kind", a.kind = GPUWRITE_FIXED);
    DEFINE("with an unknown dtype", a.dtype = 77);
    DEFINE("with another dtype", a.dtype = GPUWRITE_INT32);
    DEFINE("with a negative block count", a.count = -1);
    DEFINE("without its blocks", a.blocks = NULL);
    DEFINE("with negative chunks", a.options.chunks[0] = a.options.chunks[1] = -2);
    DEFINE("with an unknown codec", a.options.codec = 77);
    DEFINE("with an unknown effort", a.options.effort = 77);
    DEFINE("with a dim too few", a.options.dims[0] = "y");
    DEFINE("with a gap in its dims", a.options.dims[1] = "x");
    DEFINE("with a dim too many",
           (a.options.dims[0] = "z", a.options.dims[1] = "y", a.options.dims[2] = "x"));
    DEFINE("with dims of its own", (a.options.dims[0] = "y", a.options.dims[1] = "x"));
    DEFINE("with an origin but no spacing", a.options.origin[1] = 1);
    DEFINE("with a spacing of its own", a.options.spacing[0] = a.options.spacing[1] = 1);
    DEFINE("without a place for the result", a.out = NULL);
    good.name = "u";
    DEFINE("a name again", (void)0);
}

static void describing(void) {
    const int32_t values[] = {1, 2}, others[] = {1, 3};
    struct {
        const char *object, *name;
        int dtype;
        int64_t count;
        const void* values;
    } a, good = {"u", "range", GPUWRITE_INT32, 2, values};
#define SET(text, fault)           \
    CASE("attribute " text, fault, \
         gpuwrite_set_attribute(file, a.object, a.name, (gpuwrite_dtype)a.dtype, a.count, a.values))
    SET("without an object", a.object = NULL);
    SET("without a name", a.name = NULL);
    SET("without values", a.values = NULL);
    SET("with other values", a.values = others);
    SET("with a negative count", a.count = -2);
    SET("with an unknown dtype", a.dtype = 0);
    report("attribute without text", gpuwrite_set_text(file, "u", "units", guilty ? NULL : "m"));
}

static void writing(const void* spoilt) {
    struct {
        const void* data;
        gpuwrite_block block;
    } a, good = {spoilt, slab};
#define WRITE(name, fault)                                                 \
    CASE("write " name, fault, gpuwrite_write(u, a.data, &a.block, NULL)); \
    CASE("write_async " name, fault, gpuwrite_write_async(u, a.data, &a.block, NULL))
    WRITE("without data", a.data = NULL);
    WRITE("outside the dataset", a.block.offset[1] = 1);
    WRITE("far outside the dataset", a.block.offset[0] = INT64_MAX);
    WRITE("at a negative offset", a.block.offset[1] = -1);
    WRITE("with a negative length", a.block.shape[0] = -1);
    WRITE("with negative ghosts", a.block.ghosts_after[0] = -1);
    WRITE("with strides that overflow", (a.block.strides[0] = INT64_MAX, a.block.strides[1] = 1));
    WRITE("with another ndim", a.block.ndim = 1);
    WRITE("with too many axes", a.block.ndim = GPUWRITE_MAX_DIMS + 1);
    WRITE("with another dtype", a.block.dtype = GPUWRITE_INT32);
    WRITE("with an unknown dtype", a.block.dtype = 77);
    WRITE("with a block of no size", a.block.size = 0);
    WRITE("over another rank's slab", a.block.offset[0] += rank == 0 ? 1 : -1);

    /* The second block is checked by a shorter way if it is like the first. */
    struct {
        const void* data[2];
        gpuwrite_block rows[2];
    } b, halves = {{spoilt, spoilt}, {slab, slab}};
    halves.rows[0].shape[0] = halves.rows[1].shape[0] = 1;
    halves.rows[1].offset[0]++;
#define SECOND(name, fault) \
    b = halves;             \
    if (guilty) fault;      \
    report("second block " name, gpuwrite_write_blocks(u, 2, b.data, b.rows, NULL))
    SECOND("without data", b.data[1] = NULL);
    SECOND("outside the dataset", b.rows[1].offset[1] = 1);
    SECOND("at a negative offset", b.rows[1].offset[1] = -1);
    SECOND("over the first", b.rows[1].offset[0]--);
    SECOND("with another dtype", b.rows[1].dtype = GPUWRITE_INT32);
    SECOND("with too many axes", b.rows[1].ndim = GPUWRITE_MAX_DIMS + 1);
    SECOND("of no size", b.rows[1].size = 0);
    report("write_blocks with a negative count",
           gpuwrite_write_blocks(u, guilty ? -1 : 1, &spoilt, &slab, NULL));
    report("write_blocks without data", gpuwrite_write_blocks(u, 1, guilty ? NULL : &spoilt, &slab, NULL));
    report("write_blocks without blocks", gpuwrite_write_blocks(u, 1, &spoilt, guilty ? NULL : &slab, NULL));
}

/* NULL handles have no communicator, so the other ranks take no part in these calls. */
static void without_handles(void) {
    gpuwrite_file* made;
    REQUIRE(gpuwrite_open(NULL, "other.h5", GPUWRITE_CREATE, NULL, &made) == GPUWRITE_ERROR_INVALID);
    REQUIRE(gpuwrite_wait_closing(NULL) == GPUWRITE_ERROR_INVALID);
    REQUIRE(gpuwrite_begin_step(NULL, 0) == GPUWRITE_ERROR_INVALID);
    REQUIRE(gpuwrite_poll(NULL, NULL) == GPUWRITE_ERROR_INVALID);
    REQUIRE(gpuwrite_write(NULL, &made, &slab, NULL) == GPUWRITE_ERROR_INVALID);
    OK(gpuwrite_close(NULL));
    OK(gpuwrite_close_async(NULL));
    OK(gpuwrite_finalize(NULL));
}

int main(int argc, char** argv) {
    float values[2 * COLUMNS], spoilt[2 * COLUMNS];
    start_mpi();
    REQUIRE(argc == 2);
    guilty = rank == atoi(argv[1]);
    for (int i = 0; i < 2 * COLUMNS; i++) values[i] = 2 * COLUMNS * rank + i, spoilt[i] = -1;
    const int64_t offset[] = {2 * rank, 0}, mine[] = {2, COLUMNS};
    shape[0] = 2 * ranks, shape[1] = COLUMNS;
    slab = gpuwrite_slab(2, offset, mine, 0);

    context = start_gpuwrite(MPI_COMM_WORLD);
    const void *good_data = placed(values, sizeof values), *spoilt_data = placed(spoilt, sizeof spoilt);
    OK(gpuwrite_open(context, "out.h5", GPUWRITE_CREATE, NULL, &file));
    OK(gpuwrite_define(file, "u", GPUWRITE_STEPS, GPUWRITE_FLOAT32, 2, shape, 1, &slab, NULL, &u));
    if (guilty) without_handles();
    initialising();
    opening();
    defining();
    describing();
    report("write outside a step", gpuwrite_write(u, spoilt_data, &slab, NULL));
    report("end_step outside a step", gpuwrite_end_step(file));
    report("begin_step at another time", gpuwrite_begin_step(file, guilty));
    report("begin_step at no time", gpuwrite_begin_step(file, guilty ? NAN : 0));
    report("a different call", guilty ? gpuwrite_flush(file) : gpuwrite_begin_step(file, 0));

    OK(gpuwrite_begin_step(file, 0));
    OK(gpuwrite_write(u, good_data, &slab, NULL));
    report("begin_step within a step", gpuwrite_begin_step(file, 1));
    writing(spoilt_data);
    OK(gpuwrite_end_step(file));

    gpuwrite_state state = gpuwrite_default_state();
    if (guilty) state.size = 0;
    report("poll with a state of no size", gpuwrite_poll(file, &state));
    report("resume at a negative step", gpuwrite_resume_at_step(file, guilty ? -1 : 0));
    report("resume at another step", gpuwrite_resume_at_step(file, guilty));
    report("resume past the end", gpuwrite_resume_at_step(file, 2));

    OK(gpuwrite_begin_step(file, 1));
    OK(gpuwrite_write(u, good_data, &slab, NULL));
    OK(gpuwrite_end_step(file));
    OK(gpuwrite_close(file));
    OK(gpuwrite_finalize(context));
    return MPI_Finalize();
}
