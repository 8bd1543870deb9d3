/* A profiling library for MPI-IO, which prints its counts of calls at MPI_Finalize. It reaches MPI through
 * the PMPI names, as most profilers do, or with -DBY_LOOKUP through the next definition of those, as Darshan
 * does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

#ifdef BY_LOOKUP
#define NEXT(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))
#else
#define NEXT(name) name
#endif

static int opens, writes, closes;

int MPI_File_open(MPI_Comm comm, const char* path, int mode, MPI_Info info, MPI_File* file) {
    opens++;
    return NEXT(PMPI_File_open)(comm, path, mode, info, file);
}

int MPI_File_write_at(MPI_File file, MPI_Offset offset, const void* buffer, int count, MPI_Datatype type,
                      MPI_Status* status) {
    writes++;
    return NEXT(PMPI_File_write_at)(file, offset, buffer, count, type, status);
}

int MPI_File_close(MPI_File* file) {
    closes++;
    return NEXT(PMPI_File_close)(file);
}

int MPI_Finalize(void) {
    printf("opens %d, closes %d, writes %d\n", opens, closes, writes);
    return NEXT(PMPI_Finalize)();
}
