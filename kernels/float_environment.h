// The arithmetic that the CPU's rounding and prediction rely on.
#pragma once
#include <fenv.h>

namespace gw {

// Holds the default floating-point environment for its scope. The host program may flush subnormals to zero,
// round another way, or trap on NaN.
class DefaultFloatEnvironment {
public:
    DefaultFloatEnvironment() {
        fegetenv(&theirs);
        fesetenv(FE_DFL_ENV);
    }
    ~DefaultFloatEnvironment() { fesetenv(&theirs); }

private:
    fenv_t theirs;
};

}  // namespace gw
