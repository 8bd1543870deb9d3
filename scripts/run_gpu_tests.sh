#!/usr/bin/env bash
# Runs the packed GPU tests: ./run [library] [command] [linking] [python] [memcheck] [racecheck], or all.
# ./run dropin needs h5diff, and a parallel HDF5 whose prefix is in GPUWRITE_HDF5.
# ./run exhaustive rounds every float32, which takes minutes.
# The tests need the MPI that they were built with, compute-sanitizer, and Python with pytest, h5py, zarr,
# xarray, TensorStore and dask. The linking tests also need mpicc, mpicxx, nvcc and CMake. The tests of zstd
# and LZ4 are skipped without nvCOMP or hdf5plugin. With pytest-xdist, TEST_JOBS (4) tests run at once.
set -euo pipefail
[ -z "${GPUWRITE_DATA:-}" ] || GPUWRITE_DATA=$(realpath "$GPUWRITE_DATA")
cd "$(dirname "$0")"

bin/gpuwrite doctor | tee /dev/stderr | grep 'takes the GPU' >/dev/null ||
    { echo "these tests need a GPU that works" >&2; exit 1; }

skipped=()
if bin/gpuwrite doctor | grep 'nvCOMP *none' >/dev/null; then
    echo "the tests of zstd and LZ4 are SKIPPED: there is no nvCOMP" >&2
    skipped=(--skip plugins)
fi

sanitize() {
    compute-sanitizer --error-exitcode 1 --tool "$1" bin/library-tests --ignored --test-threads 1 "${skipped[@]}" "${@:2}"
}

run_pytest() {
    local python=${PYTHON:-python3} jobs=()
    ! "$python" -c 'import xdist' 2>/dev/null || jobs=(--numprocesses "${TEST_JOBS:-4}")
    GPUWRITE_BIN=$PWD/bin "$python" -m pytest "${jobs[@]}" -m gpu "$@"
}

[ $# -gt 0 ] || set -- library command linking python memcheck racecheck
for part; do
    case $part in
        library) bin/library-tests --ignored --test-threads 4 "${skipped[@]}" gpu:: ;;
        command | linking) GPUWRITE_PREFIX=$PWD run_pytest "tests/$part" ;;
        dropin) GPUWRITE_DROPIN=$PWD/lib run_pytest tests/dropin ;;
        python) run_pytest python/tests ;;
        exhaustive) bin/library-tests --ignored every_float32_on_a_device ;;
        # cuFile makes a failing CUDA call of its own when it starts, which would count as an error.
        memcheck) sanitize memcheck --skip cufile gpu:: ;;
        # Only the encoder and the decoders use shared memory, and these tests take every path through them.
        racecheck) sanitize racecheck streams::gpu:: decoding::fuzz::gpu:: decoding::routes::gpu:: decoding::predicted::gpu:: ;;
        *) echo "there is no part called $part" >&2; exit 2 ;;
    esac
done
