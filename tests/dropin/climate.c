/* A parallel netCDF program, which appends records to the file that its argument names and reads them back.
 * The last rank of several has no rows. */
#include <mpi.h>
#include <netcdf.h>
#include <netcdf_par.h>

#include "harness.h"

#define NC(call) REQUIRE((call) == NC_NOERR)

enum { ROWS = 23, COLUMNS = 50, RECORDS = 3 };

int main(int argc, char** argv) {
    REQUIRE(argc == 2);
    start_mpi();
    const int writers = ranks > 1 ? ranks - 1 : 1;
    int file, dimensions[3], temperature, mask, time;
    NC(nc_create_par(argv[1], NC_NETCDF4, MPI_COMM_WORLD, MPI_INFO_NULL, &file));
    NC(nc_def_dim(file, "time", NC_UNLIMITED, &dimensions[0]));
    NC(nc_def_dim(file, "y", writers * ROWS + 5, &dimensions[1]));
    NC(nc_def_dim(file, "x", COLUMNS, &dimensions[2]));
    NC(nc_def_var(file, "time", NC_DOUBLE, 1, dimensions, &time));
    NC(nc_def_var(file, "T", NC_FLOAT, 3, dimensions, &temperature));
    NC(nc_def_var_chunking(file, temperature, NC_CHUNKED, (size_t[]){2, 10, 32}));
    NC(nc_def_var_deflate(file, temperature, 1, 1, 1));
    NC(nc_put_att_text(file, temperature, "units", 1, "K"));
    NC(nc_def_var(file, "mask", NC_SHORT, 2, dimensions + 1, &mask));
    NC(nc_def_var_deflate(file, mask, 1, 1, 4));
    NC(nc_def_var_fletcher32(file, mask, NC_FLETCHER32));
    NC(nc_enddef(file));
    for (int variable = 0; variable < 3; variable++) NC(nc_var_par_access(file, variable, NC_COLLECTIVE));

    float field[ROWS * COLUMNS], found[ROWS * COLUMNS];
    short flags[ROWS * COLUMNS];
    const size_t count[] = {1, rank < writers ? ROWS : 0, COLUMNS};
    size_t start[] = {0, rank < writers ? rank * ROWS : 0, 0};
    for (size_t i = 0; i < LENGTH(flags); i++) flags[i] = (i + rank) % 7;
    NC(nc_put_vara_short(file, mask, start + 1, count + 1, placed(nearest(DEVICE), flags, sizeof flags)));
    for (; start[0] < RECORDS; start[0]++) {
        for (size_t i = 0; i < LENGTH(field); i++) field[i] = 273 + start[0] + rank + i / 64.0f;
        NC(nc_put_var1_double(file, time, start, &(double){start[0] / 2.0}));
        NC(nc_put_vara_float(file, temperature, start, count, placed(nearest(DEVICE), field, sizeof field)));
    }
    start[0]--;
    void* target = placed(nearest(DEVICE), memset(found, 0, sizeof found), sizeof found);
    NC(nc_get_vara_float(file, temperature, start, count, target));
    take_back(nearest(DEVICE), found, target, sizeof found);
    REQUIRE(memcmp(found, field, count[1] * COLUMNS * sizeof *field) == 0);
    NC(nc_close(file));
    return MPI_Finalize();
}
