/* A program that contains the few functions of another MPI that it needs. VERSION is that MPI's name. */
#include <stdio.h>
#include <string.h>

int gpuwrite_init(int comm, const void* options, void* context);
int gpuwrite_init_fortran(int comm, const void* options, void* context);
const char* gpuwrite_message(void);

int MPI_Initialized(int* flag) { return *flag = 1, 0; }
int MPI_Finalized(int* flag) { return *flag = 0, 0; }

int MPI_Get_library_version(char* text, int* length) {
    *length = (int)strlen(strcpy(text, VERSION));
    return 0;
}

int main(void) {
    enum { WORLD = 0x44000000 };
    void* context;
    int status = gpuwrite_init(WORLD, NULL, &context);
    printf("%d %s\n", status, gpuwrite_message());
    status = gpuwrite_init_fortran(WORLD, NULL, &context);
    printf("%d %s\n", status, gpuwrite_message());
    return 0;
}
