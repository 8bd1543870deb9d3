# make demo       set up, build, and write examples/demo.h5 on RANKS ranks
# make install    build, and install under PREFIX; docs/linking.md has the settings
# make plugin     build only the HDF5 filter plugin, into target/plugin; it needs nothing but a C++ compiler
# make test       set up, build, and run every test that this machine can
# make test-cluster run jobs on three hosts with separate caches, made of namespaces; it needs root
# make test-nfs   run the same on real NFS 3 and 4.2, in a virtual machine; TESTS has flags for pytest
# make test-oldest run some Python tests with the oldest NumPy, dask and xarray that the package claims
# make test-mpich build against MPICH too, and run the tests that can tell the MPIs apart
# make test-dropin test libgpuwrite_hdf5.so under HDF5 1.10, 1.14 and 2, on both MPIs; it needs micromamba
# make test-slurm run the batch scripts under a one-node Slurm
# make test-pip   install the Python package with pip, in each way that docs/python.md gives
# make test-gpu   pack the GPU tests for a machine without Rust, and run them if this one has a GPU
# make bench      compare with the peers on DATA, a folder of .npy files; BENCH has further flags
# make bench-pack pack that for a machine without Rust
# make lint       formatting, clippy, ruff and mypy

RANKS ?= 4
MPIRUN ?= mpirun
PREFIX ?= /usr/local
LIB ?= lib
FFLAGS ?= -O2
# Much of a test's time goes in waiting for mpirun, so this can be more than the cores.
TEST_JOBS ?= 3
NFS_VERSIONS ?= 3 4.2
HDF5_BUILDS ?= $(foreach version,1.10 1.14 2,$(version)-openmpi $(version)-mpich)
SEEDS ?= 1 2 3
TARGET := $(or $(CARGO_TARGET_DIR),target)
SHIM := $(TARGET)/release/libgpuwrite_hdf5.so
EMULATOR := $(TARGET)/emulator/libcuda.so
NVCOMP := $(TARGET)/emulator/libnvcomp.so.6
CUFILE := $(TARGET)/emulator/libcufile.so.0

# What set-up fetched comes after what the machine has.
export PATH := $(PATH):$(CURDIR)/.tools/bin
PYTHON := .tools/bin/python

# The other wrappers are named after the C one: mpicc.mpich gives mpifort.mpich, and Cray's cc gives ftn.
WRAPPER := $(or $(MPICC),$(if $(CRAY_MPICH_DIR),cc,mpicc))
sibling = $(if $(filter cc,$(WRAPPER)),$2,$(patsubst ./%,%,$(dir $(WRAPPER)))$(subst mpicc,$1,$(notdir $(WRAPPER))))
MPICXX ?= $(call sibling,mpicxx,CC)
MPIFORT ?= $(call sibling,mpifort,ftn)

# Open MPI otherwise refuses root, as in a container, and more ranks than cores.
demo: export OMPI_ALLOW_RUN_AS_ROOT := 1
demo: export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM := 1
demo: export OMPI_MCA_rmaps_base_oversubscribe := 1
demo: export PRTE_MCA_rmaps_default_mapping_policy := :oversubscribe

.PHONY: dropin build plugin install setup setup-test demo test test-rust test-python test-cluster test-nfs test-oldest test-mpich test-dropin test-slurm test-pip test-gpu bench bench-pack bench-build lint emulator clean

build: setup plugin dropin
	cargo build --release --locked --workspace

plugin:
	@$(MAKE) --no-print-directory -C plugin OUT='$(abspath $(TARGET))/plugin'

install: build plugin
	@DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' LIB='$(LIB)' FFLAGS='$(FFLAGS)' \
	    MPICC='$(WRAPPER)' MPICXX='$(MPICXX)' MPIFORT='$(MPIFORT)' scripts/install.sh $(TARGET)/release $(TARGET)/plugin

setup:
	@scripts/setup.sh

setup-test:
	@scripts/setup.sh test

demo: build
	env $(MPIRUN) -n $(RANKS) $(TARGET)/release/gpuwrite examples/demo.toml

# Each half leaves a core idle for much of its time, so they run side by side.
test: setup-test emulator plugin dropin
	cargo build --release --locked --workspace --lib --bins --examples
	$(MAKE) --jobs 2 --output-sync --keep-going --no-print-directory test-rust test-python

test-rust:
	cargo test --release --locked --workspace

test-python:
	$(PYTHON) -m pytest --numprocesses $(TEST_JOBS)

test-cluster: setup-test build
	@tests/cluster/setup.sh
	$(PYTHON) -m pytest --numprocesses $(TEST_JOBS) --dist worksteal tests/cluster $(TESTS)

test-nfs: setup-test build
	@tests/cluster/setup.sh nfs
	for version in $(NFS_VERSIONS); do \
	    tests/cluster/nfs.sh $$version $(PYTHON) -m pytest tests/cluster $(TESTS) || exit; done

test-oldest: build
	$(PYTHON) python/tests/oldest.py

test-mpich: build
	@scripts/setup.sh mpich
	scripts/test_mpich.sh $(TARGET)

test-dropin: build emulator
	@scripts/setup.sh dropin
	GPUWRITE_HDF5='$(HDF5_BUILDS)' GPUWRITE_DROPIN_ALL=1 GPUWRITE_DROPIN_SEEDS='$(SEEDS)' \
	    GPUWRITE_DROPIN_CASES=100 $(PYTHON) -m pytest tests/dropin $(TESTS)

test-slurm: build
	slurm/test/run

test-pip: setup
	python/tests/install.sh

test-gpu: setup-test
	$(PYTHON) scripts/pack_gpu_tests.py $(TARGET)/gpu-tests
	@if nvidia-smi -L >/dev/null 2>&1; then PYTHON=$(CURDIR)/$(PYTHON) $(TARGET)/gpu-tests/run; else \
	    echo "GPU tests SKIPPED: no GPU here. Copy $(TARGET)/gpu-tests to a machine with one, and start its ./run"; fi

bench: bench-build
	$(PYTHON) benches/compare/run.py $(if $(DATA),'$(DATA)') --output $(TARGET)/bench $(BENCH)

bench-pack: bench-build
	$(PYTHON) benches/compare/pack.py $(TARGET)/bench-pack
	@echo "Copy $(TARGET)/bench-pack to the other machine, and there: python3 bench-pack/run.py DATA"

bench-build: plugin
	@scripts/setup.sh bench
	cargo build --release --locked --workspace --lib --bins --example ours

# The quick checks come first. Clippy needs the kernels to exist, but for one architecture only; its run with
# them comes last, so that a build which follows need not compile them again.
lint: setup-test
	cargo fmt --all --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	NVCC= cargo clippy --release --locked --package gpuwrite --no-default-features -- -D warnings
	CUDAARCHS="$${CUDAARCHS:-80}" cargo clippy --release --locked --workspace --all-targets -- -D warnings

# This small library stands in front of a program's HDF5, and loads Cargo's libgpuwrite_dropin.so from its folder.
dropin: $(SHIM)

$(SHIM): dropin/shim.c include/gpuwrite_hdf5.h
	@mkdir -p $(@D)
	$(CC) -O2 -shared -fPIC -Wall -Wextra $< -Wl,-soname,$(@F),-z,nodelete -pthread -ldl -o $@.$$$$ && mv $@.$$$$ $@

emulator: $(EMULATOR) $(NVCOMP) $(CUFILE)

# A GPU faults on a misaligned access, so the emulator traps on one too.
$(EMULATOR): $(wildcard kernels/* tests/emulator/*)
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -O2 -g -shared -fPIC -fvisibility=hidden -Wall -Wno-unknown-pragmas -U_FORTIFY_SOURCE \
	    -fno-strict-aliasing -ffp-contract=off -fsanitize=alignment,bounds,shift-exponent -fsanitize-undefined-trap-on-error \
	    -Ikernels tests/emulator/*.cpp -Wl,-soname,libcuda.so -o $@.$$$$ && mv $@.$$$$ $@

# The two libraries are on any Linux, though their headers are not.
$(NVCOMP): tests/nvcomp/stand_in.cpp nvcomp-sys/api.h | $(EMULATOR)
	$(CXX) -std=c++17 -O2 -g -shared -fPIC -Wall -Invcomp-sys $< $(EMULATOR) -l:libzstd.so.1 -l:liblz4.so.1 \
	    -Wl,-soname,$(@F) -o $@.$$$$ && mv $@.$$$$ $@

$(CUFILE): tests/cufile/stand_in.cpp | $(EMULATOR)
	$(CXX) -std=c++17 -O2 -g -shared -fPIC -Wall $< $(EMULATOR) -Wl,-soname,$(@F) -o $@.$$$$ && mv $@.$$$$ $@

clean:
	cargo clean
	rm -rf .tools .cargo examples/demo.h5
