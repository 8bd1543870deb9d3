/* libgpuwrite_hdf5.so: the symbols that stand in front of a program's HDF5 and MPI.
 *
 * This file links nothing, so it costs nothing in a process without HDF5. It finds the library that each caller
 * would have reached, and hands HDF5's calls to libgpuwrite_dropin.so, which it loads at the first of them.
 * That library has a private HDF5 of its own, so it could not define these symbols itself.
 *
 * Handles are passed on as whole registers, which suits every HDF5 from 1.10 on, and every MPI. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../include/gpuwrite_hdf5.h"

typedef int64_t hid;
typedef intptr_t handle;

/* What one thread has asked of this file. src/shim.rs repeats this struct and `Site`. */
typedef struct {
    void *stream;
    int has_stream;
    /* A write of this buffer through MPI-IO is skipped, and its offset noted. */
    const void *placeholder;
    long long offset;
} Thread;

static __thread Thread thread;

/* A place from which a function is called, and where the call would have gone. */
typedef struct Site {
    void *next;     /* the next definition of the function */
    void *library;  /* the HDF5 or MPI library that the caller uses, as dlopen gives it */
    void *work;     /* the function of libgpuwrite_dropin.so that takes the call, if any */
    Thread *(*thread)(void);
    int (*find_file)(const void *file, handle *comm);
    const void *caller;
    struct Site *other;
} Site;

static Thread *this_thread(void) { return &thread; }

void gpuwrite_hdf5_set_stream(void *stream) { thread.stream = stream, thread.has_stream = 1; }

void gpuwrite_hdf5_unset_stream(void) { thread.has_stream = 0; }

/* The files that are open through MPI-IO. HDF5 keeps each one's communicator until it closes the file. */
typedef struct OpenFile {
    const void *file;
    handle comm;
    struct OpenFile *other;
} OpenFile;

static OpenFile *open_files;
static pthread_mutex_t open_files_lock = PTHREAD_MUTEX_INITIALIZER;

static int find_file(const void *file, handle *comm) {
    pthread_mutex_lock(&open_files_lock);
    const OpenFile *found = open_files;
    while (found && found->file != file) found = found->other;
    if (found) *comm = found->comm;
    pthread_mutex_unlock(&open_files_lock);
    return found != NULL;
}

/* Forgets `file`, and then notes it with `comm` if that is given. */
static void note_file(const void *file, const handle *comm) {
    pthread_mutex_lock(&open_files_lock);
    OpenFile **link = &open_files;
    while (*link && (*link)->file != file) link = &(*link)->other;
    OpenFile *entry = *link;
    if (entry) *link = entry->other;
    free(entry);
    if (comm && (entry = malloc(sizeof *entry))) *entry = (OpenFile){file, *comm, open_files}, open_files = entry;
    pthread_mutex_unlock(&open_files_lock);
}

/* Returns a handle of the shared object that holds `address`, or NULL. The object then stays loaded. */
static void *object_at(const void *address) {
    Dl_info place;
    return address && dladdr(address, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

typedef struct {
    size_t skipped;
    char name[4096];
} Listed;

static int list_object(struct dl_phdr_info *object, size_t size, void *state) {
    (void)size;
    Listed *listed = state;
    return listed->skipped-- == 0 && snprintf(listed->name, sizeof listed->name, "%s", object->dlpi_name) >= 0;
}

/* Returns the library that defines `landmark` for code at `caller`. The dynamic linker looks in the global scope,
 * and then among the caller's own dependencies, which is where a Python wheel has its HDF5. After a tail call
 * the caller is unknown, and any loaded library that has the symbol is taken. */
static void *library_for(const void *caller, const char *landmark) {
    void *found = dlsym(RTLD_DEFAULT, landmark), *object = object_at(caller), *own = object ? dlsym(object, landmark) : NULL;
    /* Debian's serial and parallel HDF5 can share a process, because their symbols have different versions. */
    const int is_versioned = own && !dlvsym(object, landmark, "no such version");
    if (own && (!found || is_versioned)) found = own;
    Listed listed;
    for (size_t index = 0; !found && (listed.skipped = index, dl_iterate_phdr(list_object, &listed)); index++)
        if ((object = dlopen(listed.name, RTLD_LAZY | RTLD_NOLOAD)) && !(found = dlsym(object, landmark))) dlclose(object);
    return object_at(found);
}

static void *worker;

static void load_worker(void) {
    Dl_info place;
    char *own = dladdr(&worker, &place) ? realpath(place.dli_fname, NULL) : NULL, *path = NULL;
    if (own && asprintf(&path, "%.*s/libgpuwrite_dropin.so", (int)(strrchr(own, '/') - own), own) > 0)
        worker = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    /* Without that library a device pointer would crash HDF5, so the cause must be told. */
    if (!worker) fprintf(stderr, "gpuwrite: HDF5 is left to itself, because libgpuwrite_dropin.so cannot be loaded: %s\n", dlerror());
    free(own), free(path);
}

/* Returns the site of a call of `name`, among the function's known `sites`. `work` is NULL for MPI's functions. */
static const Site *site_of(Site **sites, const void *caller, const char *name, const char *work) {
    Site *first = __atomic_load_n(sites, __ATOMIC_ACQUIRE);
    for (const Site *site = first; site; site = site->other)
        if (site->caller == caller) return site;

    Site *site = malloc(sizeof *site);
    if (!site) return NULL;
    void *library = library_for(caller, work ? "H5open" : "PMPI_File_get_atomicity"), *next = dlsym(RTLD_NEXT, name);
    /* The next definition may be a profiler's, but must not be that of another HDF5. */
    void *definer = object_at(next);
    const int is_another = work && definer && definer != library && definer == object_at(dlsym(definer, "H5open"));
    if (library && (!next || is_another)) next = dlsym(library, name);
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const int is_taken = work && library && next && pthread_once(&once, load_worker) == 0 && worker;
    *site = (Site){next, library, is_taken ? dlsym(worker, work) : NULL, this_thread, find_file, caller, first};
    while (!__atomic_compare_exchange_n(sites, &site->other, site, 0, __ATOMIC_RELEASE, __ATOMIC_ACQUIRE)) {}
    return site;
}

#define LIST(...) __VA_ARGS__
#define FIND_SITE(name, work)                                                 \
    static Site *sites;                                                       \
    const Site *site = site_of(&sites, __builtin_return_address(0), #name, work); \
    if (!site || !site->next) return -1

#define HDF5_CALL(result, name, parameters, arguments)                                 \
    result name parameters {                                                           \
        FIND_SITE(name, "gw_" #name);                                                  \
        if (!site->work) return ((result(*) parameters)site->next)arguments;           \
        return ((result(*)(const Site *, LIST parameters))site->work)(site, LIST arguments); \
    }

#define ONE hid dataset, hid type, hid memory, hid file, hid transfer, void *buffer
#define ONE_ dataset, type, memory, file, transfer, buffer
#define MANY size_t count, hid *datasets, hid *types, hid *memories, hid *files, hid transfer, void **buffers
#define MANY_ count, datasets, types, memories, files, transfer, buffers
#define FROM const char *source, const char *function, unsigned line
#define FROM_ source, function, line
#define NEW hid parent, const char *name, hid type, hid space, hid links, hid creation, hid access
#define NEW_ parent, name, type, space, links, creation, access
#define OLD hid parent, const char *name, hid access
#define OLD_ parent, name, access
#define CHUNK hid dataset, hid transfer, const void *origin, uint32_t *mask, void *buffer
#define CHUNK_ dataset, transfer, origin, mask, buffer

HDF5_CALL(int, H5Dwrite, (ONE), (ONE_))
HDF5_CALL(int, H5Dread, (ONE), (ONE_))
HDF5_CALL(int, H5Dwrite_multi, (MANY), (MANY_))
HDF5_CALL(int, H5Dread_multi, (MANY), (MANY_))
HDF5_CALL(int, H5Dwrite_async, (FROM, ONE, hid events), (FROM_, ONE_, events))
HDF5_CALL(int, H5Dread_async, (FROM, ONE, hid events), (FROM_, ONE_, events))
HDF5_CALL(int, H5Dwrite_multi_async, (FROM, MANY, hid events), (FROM_, MANY_, events))
HDF5_CALL(int, H5Dread_multi_async, (FROM, MANY, hid events), (FROM_, MANY_, events))
HDF5_CALL(int, H5Dwrite_chunk, (hid dataset, hid transfer, uint32_t mask, const void *origin, size_t size, void *buffer),
          (dataset, transfer, mask, origin, size, buffer))
HDF5_CALL(int, H5Dread_chunk, (CHUNK), (CHUNK_))
HDF5_CALL(int, H5Dread_chunk1, (CHUNK), (CHUNK_))
HDF5_CALL(int, H5Dread_chunk2, (CHUNK, size_t *size), (CHUNK_, size))
HDF5_CALL(int, H5Awrite, (hid attribute, hid type, void *buffer), (attribute, type, buffer))
HDF5_CALL(int, H5Aread, (hid attribute, hid type, void *buffer), (attribute, type, buffer))
HDF5_CALL(int, H5Awrite_async, (FROM, hid attribute, hid type, void *buffer, hid events), (FROM_, attribute, type, buffer, events))
HDF5_CALL(int, H5Aread_async, (FROM, hid attribute, hid type, void *buffer, hid events), (FROM_, attribute, type, buffer, events))
HDF5_CALL(hid, H5Dcreate1, (hid parent, const char *name, hid type, hid space, hid creation), (parent, name, type, space, creation))
HDF5_CALL(hid, H5Dcreate2, (NEW), (NEW_))
HDF5_CALL(hid, H5Dcreate_async, (FROM, NEW, hid events), (FROM_, NEW_, events))
HDF5_CALL(hid, H5Dcreate_anon, (hid parent, hid type, hid space, hid creation, hid access), (parent, type, space, creation, access))
HDF5_CALL(hid, H5Dopen1, (hid parent, const char *name), (parent, name))
HDF5_CALL(hid, H5Dopen2, (OLD), (OLD_))
HDF5_CALL(hid, H5Oopen, (OLD), (OLD_))
HDF5_CALL(hid, H5Dopen_async, (FROM, OLD, hid events), (FROM_, OLD_, events))
HDF5_CALL(int, H5Pset_all_coll_metadata_ops, (hid properties, unsigned is_on), (properties, is_on))
HDF5_CALL(int, H5Oclose, (hid id), (id))
HDF5_CALL(int, H5Dclose, (hid id), (id))
HDF5_CALL(int, H5Fclose, (hid id), (id))
HDF5_CALL(int, H5Idec_ref, (hid id), (id))

int H5close(void) {
    FIND_SITE(H5close, "gw_H5close");
    return site->work ? ((int (*)(const Site *))site->work)(site) : ((int (*)(void))site->next)();
}

/* Each of MPI's functions is defined under both of its names, so that it is reached from HDF5 and also from a
 * profiling library that comes before this one. */
#define MPI_CALLS(prefix)                                                                                      \
    int prefix##_File_open(handle comm, const char *path, int mode, handle info, void **file) {                \
        FIND_SITE(prefix##_File_open, NULL);                                                                   \
        const int code = ((int (*)(handle, const char *, int, handle, void **))site->next)(comm, path, mode, info, file); \
        if (code == 0) note_file(*file, &comm);                                                                \
        return code;                                                                                           \
    }                                                                                                          \
    int prefix##_File_close(void **file) {                                                                     \
        FIND_SITE(prefix##_File_close, NULL);                                                                  \
        if (file) note_file(*file, NULL);                                                                      \
        return ((int (*)(void **))site->next)(file);                                                           \
    }                                                                                                          \
    int prefix##_File_write_at(void *file, long long offset, const void *buffer, int count, handle type, void *status) { \
        FIND_SITE(prefix##_File_write_at, NULL);                                                               \
        if (buffer && buffer == thread.placeholder) return skip_write(site, offset, count, type, status);      \
        return ((int (*)(void *, long long, const void *, int, handle, void *))site->next)(file, offset, buffer, count, type, status); \
    }

/* Notes where HDF5 would have written the placeholder, and tells it that all was written. */
static int skip_write(const Site *site, long long offset, int count, handle type, void *status) {
    static __thread const Site *known;
    static __thread int (*set_elements)(void *, handle, int);
    if (known != site) known = site, set_elements = dlsym(site->library, "PMPI_Status_set_elements");
    thread.offset = offset;
    return set_elements ? set_elements(status, type, count) : -1;
}

MPI_CALLS(MPI)
MPI_CALLS(PMPI)
