/* Plays seeded random writes, reads and changes of extent, and checks each read against a model.
 *
 *     random NAME serial|parallel SEED FIRST_CASE CASES
 *
 * The cases are dealt out to NAME-0.h5 to NAME-3.h5, which have the oldest and the newest file format, with
 * and without collective metadata. A case does not depend on those before it. For each dataset, rank 0 prints
 * the file, the name, the number of writes, and the least and the most of them that gpuwrite may take. It
 * appends the dataset's model to NAME.model.
 *
 * TEST_REFERENCE=1 spares parallel HDF5 what it cannot do without gpuwrite, and still writes the same values.
 * TEST_TRACE=1 prints each call. */
#include <stdarg.h>

#include "model.h"

#define HAS_MULTI H5_VERSION_GE(1, 14, 0)
enum { FILES = 4, MAX_DATASETS = 3, GHOST = 0x5a };

static bool is_parallel, is_reference;
static hid_t collective = H5P_DEFAULT;
static char case_name[100];

static void describe(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int length = sprintf(doing, "%s: ", case_name);
    vsnprintf(doing + length, sizeof doing - length, format, arguments);
    va_end(arguments);
    if (getenv("TEST_TRACE")) fprintf(stderr, "rank %d, %s\n", rank, doing);
}

static void describe_dataset(const Dataset* d) {
    char text[400];
    int length = 0;
    for (int axis = 0; axis < d->axes; axis++)
        length += sprintf(text + length, " %d/%d", (int)d->extent[axis], (int)d->chunk[axis]);
    const hid_t creation = OK(H5Dget_create_plist(d->id));
    length += sprintf(text + length, ", filters");
    for (int i = 0; i < H5Pget_nfilters(creation); i++)
        length += sprintf(text + length, " %d", H5Pget_filter2(creation, i, NULL, NULL, NULL, 0, NULL, NULL));
    OK(H5Pclose(creation));
    describe("%s has extents/chunks%s, %zu bytes from %zu%s%s", d->name, text, d->file_size, d->memory_size,
             d->is_never_filled ? ", no fill" : "", d->is_cached ? "" : ", no cache");
}

/* The part that one dataset has in a write or a read. */
typedef struct {
    Dataset* dataset;
    Deal deal;
    hid_t file_spaces[MAX_RANKS];
    /* These two say why gpuwrite must pass a write on. They cover all ranks. */
    bool has_points, overlaps;
    /* gpuwrite may pass on a selection of very many small blocks. */
    bool is_fragmented;
    size_t total;
    /* The remaining fields are this rank's. `lead` bytes come before the array, to vary its alignment. */
    Arrangement arrangement;
    hid_t memory_space, type;
    size_t count, lead, bytes;
    Memory memory;
    char *image, *buffer;
} Transfer;

static bool is_pointwise(hid_t space) { return H5Sget_select_type(space) == H5S_SEL_POINTS; }

static bool has_many_blocks(hid_t space) {
    return H5Sget_select_type(space) == H5S_SEL_HYPERSLABS && H5Sget_select_hyper_nblocks(space) > 200;
}

/* Chooses the selections of all ranks, and this rank's memory. */
static Transfer plan(Dataset* d, Deal deal, bool may_offset) {
    Transfer t = {.dataset = d, .deal = deal, .type = d->memory_type};
    deal_selections(t.file_spaces, deal, whole(d->axes, d->extent), d->chunk, may_offset);
    bool* is_selected = calloc(elements(d), 1);
    for (int turn = 0; turn < ranks; turn++) {
        const Arrangement arrangement = one_in(40) ? SCATTERED : below(SCATTERED);
        const hid_t space = memory_space(arrangement, t.file_spaces[turn]);
        t.has_points |= is_pointwise(space) || is_pointwise(t.file_spaces[turn]);
        t.is_fragmented |= has_many_blocks(space) || has_many_blocks(t.file_spaces[turn]);
        const size_t count = H5Sget_select_npoints(space);
        uint32_t* places = positions(t.file_spaces[turn]);
        for (size_t i = 0; i < count; is_selected[places[i++]] = true) t.overlaps |= is_selected[places[i]];
        free(places);
        t.total += count;
        if (turn != rank) {
            OK(H5Sclose(space));
            continue;
        }
        t.arrangement = arrangement;
        t.memory_space = space;
    }
    free(is_selected);
    t.count = H5Sget_select_npoints(t.memory_space);
    t.lead = below(4) * d->memory_size;
    t.bytes = t.lead + H5Sget_simple_extent_npoints(t.memory_space) * d->memory_size + 1;
    t.image = memset(malloc(t.bytes), GHOST, t.bytes);
    /* In some calls the ranks have different kinds of memory. */
    const bool differs = one_in(4);
    for (uint64_t choice = draw() + (differs ? rank : 0); !may_use(t.memory = choice % MEMORIES);)
        choice = scrambled(choice + 1);
    return t;
}

/* Copies packed elements to the selected places of an image of this rank's array. */
static void spread(const Transfer* t, const char* packed, char* image) {
    const size_t size = H5Tget_size(t->type);
    uint32_t* places = positions(t->memory_space);
    for (size_t i = 0; i < t->count; i++) memcpy(image + t->lead + places[i] * size, packed + i * size, size);
    free(places);
}

/* Makes one call for all transfers, or one for each. Afterwards, each image has what its buffer holds. */
static void call(Transfer* transfers, int count, bool is_write, hid_t properties) {
    hid_t ids[MAX_DATASETS], types[MAX_DATASETS], memory_spaces[MAX_DATASETS], file_spaces[MAX_DATASETS];
    void* buffers[MAX_DATASETS];
    const bool names_all = one_in(2);
    for (int i = 0; i < count; i++) {
        Transfer* t = &transfers[i];
        t->buffer = placed(t->memory, t->image, t->bytes);
        ids[i] = t->dataset->id;
        types[i] = t->type;
        memory_spaces[i] = t->arrangement == LIKE_FILE ? H5S_ALL : t->memory_space;
        file_spaces[i] = t->file_spaces[rank];
        if (names_all && H5Sget_select_type(file_spaces[i]) == H5S_SEL_ALL) file_spaces[i] = H5S_ALL;
        buffers[i] = t->buffer + t->lead;
        describe("%s %d of %d, %s: %zu elements of %s, from %s %s memory", is_write ? "write" : "read", i + 1,
                 count, t->dataset->name, t->count, DEAL_NAMES[t->deal], ARRANGEMENT_NAMES[t->arrangement],
                 MEMORY_NAMES[t->memory]);
    }
    int done = 0;
#if HAS_MULTI
    if (count > 1 && !is_reference) {
        const void** sources = (const void**)buffers;
        if (is_write) OK(H5Dwrite_multi(count, ids, types, memory_spaces, file_spaces, properties, sources));
        if (!is_write) OK(H5Dread_multi(count, ids, types, memory_spaces, file_spaces, properties, buffers));
        done = count;
    }
#endif
    for (int i = done; i < count; i++) {
        if (is_write)
            OK(H5Dwrite(ids[i], types[i], memory_spaces[i], file_spaces[i], properties, buffers[i]));
        if (!is_write)
            OK(H5Dread(ids[i], types[i], memory_spaces[i], file_spaces[i], properties, buffers[i]));
    }
    for (int i = 0; i < count; i++) {
        Transfer* t = &transfers[i];
        char* before = placed(HOST, t->image, t->bytes);
        take_back(t->memory, t->image, t->buffer, t->bytes);
        REQUIRE(!is_write || memcmp(before, t->image, t->bytes) == 0);
        free(before);
    }
    /* No rank may write before the others have read, or read before they have written. */
    if (is_parallel) MPI_Barrier(MPI_COMM_WORLD);
}

static void release(Transfer* t) {
    for (int turn = 0; turn < ranks; turn++) OK(H5Sclose(t->file_spaces[turn]));
    OK(H5Sclose(t->memory_space));
    free(t->image);
}

static void reopen(Dataset* d) {
    describe("reopen %s", d->name);
    OK(H5Dclose(d->id));
    d->id = OK(H5Dopen2(d->file, d->name, d->access));
}

static Deal any_deal(const Dataset* d) {
    static const Deal DEALS[] = {SLABS,  SLABS,  SLABS,  SLABS,       STRIDED, STRIDED,
                                 UNIONS, UNIONS, UNIONS, OVERLAPPING, POINTS,  EVERYTHING};
    const Deal deal = DEALS[below(LENGTH(DEALS))];
    /* Without filters an overlap would reach MPI-IO, where Open MPI crashes or loses values. */
    return deal == OVERLAPPING && !d->is_filtered ? SLABS : deal;
}

/* Puts new values into the model for all ranks, and into this rank's image. */
static void make_values(Transfer* t) {
    Dataset* d = t->dataset;
    const uint64_t seed = draw();
    for (int turn = 0; turn < ranks; turn++) {
        const size_t count = H5Sget_select_npoints(t->file_spaces[turn]);
        uint32_t* places = positions(t->file_spaces[turn]);
        char* packed = malloc(count * MAX_ELEMENT + 1);
        for (size_t i = 0; i < count; i++) make_value(d, seed, places[i], packed + i * d->memory_size);
        if (turn == rank && t->type == d->memory_type) spread(t, packed, t->image);
        convert(packed, count, d->memory_type, d->file_type);
        if (turn == rank && t->type != d->memory_type) spread(t, packed, t->image);
        for (size_t i = 0; i < count; i++) {
            memcpy(d->values + places[i] * d->file_size, packed + i * d->file_size, d->file_size);
            d->is_known[places[i]] = d->has_values = true;
        }
        free(packed);
        free(places);
    }
}

static bool may_be_taken(const Transfer* t) {
    const Dataset* d = t->dataset;
    const bool suits = d->has_deflate && d->axes <= 8 && d->file_size != 12 && (!converts(d) || narrows(d));
    return suits && !t->overlaps && !t->has_points;
}

static bool must_be_taken(const Transfer* t) {
    const Dataset* d = t->dataset;
    const bool is_small =
        ranks == 1 && (d->writes >= 8 || (d->is_cached && 8 * t->total <= product(d->axes, d->chunk) + 8));
    return may_be_taken(t) && t->total > 0 && !is_small && !t->is_fragmented;
}

static bool reaches_parallel_hdf5(const Transfer* t) {
    return is_parallel && (is_reference || !must_be_taken(t));
}

static void write_some(Dataset* datasets, int count, bool is_last) {
    Transfer transfers[MAX_DATASETS];
    int kept = 0;
    for (Dataset* d = datasets; d < datasets + count; d++) {
        Transfer* t = &transfers[kept];
        const Deal deal = is_last ? EVERYTHING : any_deal(d);
        const uint64_t before = state;
        *t = plan(d, deal, true);
        if (d->is_fragile && !must_be_taken(t)) {
            release(t);
            continue;
        }
        kept++;
        d->writes++;
        d->most += may_be_taken(t);
        d->least += must_be_taken(t);
        if (reaches_parallel_hdf5(t)) {
            /* HDF5's collective calls misapply a selection's offset, and its older versions cannot convert.
             */
            release(t);
            state = before;
            *t = plan(d, deal, false);
            if (narrows(d)) t->type = d->file_type;
        }
        make_values(t);
    }
    call(transfers, kept, true, collective);
    for (int i = 0; i < kept; i++) {
        /* Parallel HDF5's own filtered write leaves old values and old addresses of chunks in its caches. */
        if (reaches_parallel_hdf5(&transfers[i])) reopen(transfers[i].dataset);
        release(&transfers[i]);
    }
}

/* Requires the model's values in the selected places, and that everything else is untouched. */
static void check_read(const Transfer* t) {
    const Dataset* d = t->dataset;
    const size_t size = H5Tget_size(t->type);
    uint32_t *sources = positions(t->file_spaces[rank]), *places = positions(t->memory_space);
    char *packed = malloc(t->count * MAX_ELEMENT + 1), *expected = memset(malloc(t->bytes), GHOST, t->bytes);
    for (size_t i = 0; i < t->count; i++)
        memcpy(packed + i * d->file_size, d->values + sources[i] * d->file_size, d->file_size);
    convert(packed, t->count, d->file_type, t->type);
    for (size_t i = 0; i < t->count; i++)
        if (!d->is_known[sources[i]]) memcpy(packed + i * size, t->image + t->lead + places[i] * size, size);
    spread(t, packed, expected);
    for (size_t i = 0; i < t->bytes; i++) {
        if (t->image[i] == expected[i]) continue;
        describe("%s, read by %s into %s %s memory, has %02hhx and not %02hhx in element %td", d->name,
                 DEAL_NAMES[t->deal], ARRANGEMENT_NAMES[t->arrangement], MEMORY_NAMES[t->memory], t->image[i],
                 expected[i], ((ptrdiff_t)i - (ptrdiff_t)t->lead) / (ptrdiff_t)size);
        REQUIRE(t->image[i] == expected[i]);
    }
    free(sources);
    free(places);
    free(packed);
    free(expected);
}

static void read_some(Dataset* datasets, int count) {
    Transfer transfers[MAX_DATASETS];
    /* HDF5 1.14 hangs in a collective read of a dataset that has no chunks, if some rank selects nothing. */
    bool is_collective = one_in(2) && is_parallel;
    for (int i = 0; i < count; i++) is_collective &= datasets[i].has_values && !datasets[i].is_resizable;
    for (int i = 0; i < count; i++) {
        transfers[i] = plan(&datasets[i], any_deal(&datasets[i]), !is_collective);
        if (narrows(&datasets[i]) && one_in(2)) transfers[i].type = H5T_NATIVE_FLOAT;
    }
    call(transfers, count, false, is_collective ? collective : H5P_DEFAULT);
    for (int i = 0; i < count; i++) {
        check_read(&transfers[i]);
        release(&transfers[i]);
    }
}

static void resize(Dataset* d) {
    hsize_t extent[MAX_AXES];
    const bool shrinks = one_in(3);
    for (int axis = 0; axis < d->axes; axis++) {
        extent[axis] = one_in(3) ? d->extent[axis] : between(shrinks ? 1 : d->extent[axis], d->limit[axis]);
        /* Parallel HDF5 damages a filtered chunk that the new edge cuts. */
        if (is_parallel && extent[axis] < d->extent[axis]) extent[axis] -= extent[axis] % d->chunk[axis];
        if (extent[axis] == 0) extent[axis] = d->extent[axis];
    }
    describe("%s %s", shrinks ? "shrink" : "grow", d->name);
    OK(H5Dset_extent(d->id, extent));
    resize_model(d, extent);
    describe_dataset(d);
}

static void play_case(hid_t file, const char* path, int number, FILE* models) {
    Dataset datasets[MAX_DATASETS];
    const int count = one_in(3) ? between(2, MAX_DATASETS) : 1;
    for (int i = 0; i < count; i++) {
        char name[32];
        sprintf(name, "/%d%c", number, 'a' + i);
        describe("create %s", name);
        datasets[i] = create_dataset(file, name, is_parallel, is_parallel && number % 2);
        describe_dataset(&datasets[i]);
    }
    for (int left = between(2, 8) * count; left > 0; left--) {
        Dataset* d = &datasets[below(count)];
        const bool takes_all = one_in(2);
        const int choice = below(12);
        if (choice < 6) write_some(takes_all ? datasets : d, takes_all ? count : 1, false);
        else if (choice < 9) read_some(takes_all ? datasets : d, takes_all ? count : 1);
        else if (choice < 11 && d->is_resizable) resize(d);
        else reopen(d);
    }
    for (Dataset* d = datasets; d < datasets + count; d++) {
        if (memchr(d->is_known, false, elements(d))) write_some(d, 1, true);
        OK(H5Dclose(d->id));
        OK(H5Pclose(d->access));
        if (rank == 0) {
            printf("%s %s %d %d %d\n", path, d->name, d->writes, d->least, d->most);
            REQUIRE(fwrite(d->values, d->file_size, elements(d), models) == elements(d));
        }
        free(d->values);
        free(d->is_known);
    }
}

static hid_t create_file(const char* path, int kind) {
    const hid_t access = is_parallel ? parallel_access() : OK(H5Pcreate(H5P_FILE_ACCESS));
    const bool is_newest = kind & 1 && !(is_parallel && is_reference);
    if (is_newest) OK(H5Pset_libver_bounds(access, H5F_LIBVER_LATEST, H5F_LIBVER_LATEST));
    else OK(H5Pset_libver_bounds(access, H5F_LIBVER_EARLIEST, H5F_LIBVER_LATEST));
    if (kind & 2 && is_parallel) {
        OK(H5Pset_all_coll_metadata_ops(access, true));
        OK(H5Pset_coll_metadata_write(access, true));
    }
    if (kind == 2 && !is_parallel) OK(H5Pset_fapl_core(access, 1 << 20, true));
    if (kind == 3) OK(H5Pset_alignment(access, 256, 512));
    const hid_t file = OK(H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access));
    OK(H5Pclose(access));
    return file;
}

int main(int argc, char** argv) {
    REQUIRE(argc == 6);
    is_parallel = strcmp(argv[2], "parallel") == 0;
    is_reference = getenv("TEST_REFERENCE") != NULL;
    const int seed = atoi(argv[3]), first = atoi(argv[4]), cases = atoi(argv[5]);
    ranks = 1;
    if (is_parallel) {
        start_mpi();
        collective = collective_transfer();
    }
    REQUIRE(ranks <= MAX_RANKS);
    char path[1000];
    snprintf(path, sizeof path, "%s.model", argv[1]);
    FILE* models = rank == 0 ? fopen(path, "wb") : NULL;

    for (int kind = 0; kind < FILES; kind++) {
        snprintf(path, sizeof path, "%s-%d.h5", argv[1], kind);
        const hid_t file = create_file(path, kind);
        for (int number = first; number < first + cases; number++) {
            if (number % FILES != kind) continue;
            sprintf(case_name, "seed %d, case %d, %d ranks", seed, number, ranks);
            state = scrambled(((uint64_t)seed << 32) + number);
            play_case(file, path, number, models);
        }
        OK(H5Fclose(file));
    }
    if (models) REQUIRE(fclose(models) == 0);
    if (is_parallel) MPI_Finalize();
    return 0;
}
