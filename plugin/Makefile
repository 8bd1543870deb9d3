# Builds the HDF5 filter plugin into the folder OUT. docs/predictor-format.md has the same as one command.

OUT ?= ../target/plugin
# The arithmetic must be exact, so the user's CXXFLAGS, which might have -ffast-math, are not used.
FLAGS := -std=c++17 -O3 -ffp-contract=off -fno-trapping-math -fno-exceptions -fPIC -shared \
    -Wl,--as-needed,--version-script=exports.map

$(OUT)/libh5gpuwrite.so: $(wildcard *.cpp *.h ../kernels/*.h) exports.map Makefile
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) -Wall -Wextra -Wno-unknown-pragmas *.cpp -o $(@D)/draft.$$$$ && mv $(@D)/draft.$$$$ $@
