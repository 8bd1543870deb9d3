/* A simulation may trap on overflow, flush subnormals or round upwards. Rust and HDF5 expect none of that, so
 * each call runs in the default floating-point environment. Threads that the call starts inherit that
 * environment. */
#include <fenv.h>

void gw_in_default_environment(void (*work)(void *), void *state) {
    fenv_t theirs;
    fegetenv(&theirs);
    fesetenv(FE_DFL_ENV);
    work(state);
    fesetenv(&theirs);
}
