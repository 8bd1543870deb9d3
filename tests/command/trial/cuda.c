/* A libcuda.so that passes each call on to the driver at EMULATOR, unless shim.c says that the call fails.
 * CALLS lists the calls, as FAILING(name) or PASSING(name). All of them take only integers and pointers. */
#include <dlfcn.h>

#include "shim.h"

#define PARAMETERS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k
#define PASS(name) \
    ((int (*)(PARAMETERS))dlsym(dlopen(EMULATOR, RTLD_NOW), #name))(a, b, c, d, e, f, g, h, i, j, k)

#define PASSING(name) \
    int name(PARAMETERS) { return PASS(name); }

#define FAILING(name)                                                \
    int name(PARAMETERS) {                                           \
        const int error = trial_error("cuda") | trial_error(#name); \
        return error ? error : PASS(name);                           \
    }

CALLS
