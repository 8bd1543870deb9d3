#!/usr/bin/env bash
# `make test-mpich` runs this script, as scripts/test_mpich.sh TARGET_FOLDER. The script builds against MPICH
# in TARGET_FOLDER/mpich, and runs the tests whose outcome can depend on the MPI.
set -euo pipefail
cd "$(dirname "$0")/.."

if command -v mpicc.mpich >/dev/null; then
    export MPICC=mpicc.mpich MPIRUN=mpirun.mpich
else
    wheel=$PWD/.tools/mpich
    export MPICC=$wheel/bin/mpicc MPIRUN=$wheel/bin/mpiexec
fi
# `make` passes on the wrappers of the usual MPI, which must not be used here.
unset MPICXX MPIFORT MAKEFLAGS

# The drop-in library links no MPI, so the usual build of it must serve MPICH too.
export GPUWRITE_HDF5=1.10-mpich GPUWRITE_DROPIN=$1/release

# Starting from a copy of the usual build avoids rebuilding HDF5 and everything else that does not depend on
# MPI.
export CARGO_TARGET_DIR=$1/mpich
if [ ! -d "$CARGO_TARGET_DIR/release" ]; then
    mkdir -p "$CARGO_TARGET_DIR"
    cp -a --reflink=auto "$1/release" "$CARGO_TARGET_DIR"
fi
# The HDF5 plugin links no MPI either.
ln -sfn ../plugin "$CARGO_TARGET_DIR/plugin"
scripts/setup.sh
# Optimising our own code again would take longer than these tests do.
cargo build --release --locked --workspace --config=profile.release.package.gpuwrite{,-core,-tools,-h5,-capi,-python,-dropin}.opt-level=0

"$CARGO_TARGET_DIR/release/gpuwrite" doctor | grep MPICH ||
    { echo "the build in $CARGO_TARGET_DIR does not use MPICH" >&2; exit 1; }
.tools/bin/python -m pytest -m "every_mpi and not gpu" -k "not emulated"
