/* Parallel netCDF with shuffle and deflate 1, from host memory. The program knows nothing of GPUs. */
#include "common.h"

#include <netcdf.h>
#include <netcdf_par.h>

static void write_file(const char* path) {
    int file, dimensions[3], u;
    REQUIRE(!nc_create_par(path, NC_NETCDF4, MPI_COMM_WORLD, MPI_INFO_NULL, &file));
    for (int axis = 0; axis < 3; axis++)
        REQUIRE(!nc_def_dim(file, (char[]){'z' - axis, 0}, side, &dimensions[axis]));
    REQUIRE(!nc_def_var(file, "u", NC_FLOAT, 3, dimensions, &u));
    REQUIRE(!nc_def_var_chunking(file, u, NC_CHUNKED, chunk) && !nc_def_var_deflate(file, u, 1, 1, 1));
    REQUIRE(!nc_enddef(file) && !nc_var_par_access(file, u, NC_COLLECTIVE));
    REQUIRE(
        !nc_put_vara_float(file, u, (size_t[]){rank * planes, 0, 0}, (size_t[]){planes, side, side}, slab));
    REQUIRE(!nc_close(file));
}

int main(int argc, char** argv) {
    REQUIRE(argc == 4);
    load(argv[1]);
    time_writes(write_file, argv[2], argv[3]);
    return MPI_Finalize();
}
