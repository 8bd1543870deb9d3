#!/bin/bash
# This script runs one config on 1, 2, 4, ... 64 GPUs, and makes a table of the times. It needs python3.
#
#   sbatch slurm/sweep.sbatch CONFIG [options for gpuwrite]

# Slurm sends this signal straight to the ranks, five minutes before the time limit.
#SBATCH --signal=USR1@300
#SBATCH --job-name=gpuwrite-sweep

# ---- Site settings. Flags to sbatch, and the environment, override them. ----
##SBATCH --account=my-project
##SBATCH --partition=gpu
#SBATCH --nodes=16
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-task=1
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00
# sbatch reads no directive after the first command.
# module load openmpi
GPUWRITE=${GPUWRITE:-gpuwrite}
MPI_TYPE=${MPI_TYPE:-pmix}     # one of `srun --mpi=list`
STRIPE_COUNT=${STRIPE_COUNT:-} # for Lustre, such as 16
STRIPE_SIZE=${STRIPE_SIZE:-}   # for Lustre, such as 4MiB
RESULTS=${RESULTS:-sweep}      # a folder on the file system to be measured
# ---- End of site settings. ----

set -eu
: "${1:?give a config after the name of the script}"
signalled=
trap 'signalled=yes' USR1 TERM

# A later job adds to the results, so all jobs must use the same config.
mkdir -p "$RESULTS"
[ -e "$RESULTS/config.toml" ] || cp "$1" "$RESULTS/config.toml"
if ! cmp -s "$1" "$RESULTS/config.toml"; then
    echo "$RESULTS holds the results of another config. Remove it, or set RESULTS." >&2
    exit 1
fi

# Measures one number of ranks. Only a run that finishes leaves a summary, and its HDF5 file is deleted.
measure() {
    local ranks=$1 status=0
    shift
    rm -f "$RESULTS/sweep.h5"
    # The ranks of a stopped run all exit with 75, so the first rank to exit must not get the others killed.
    # If a rank crashes, --wait ends the others.
    srun --mpi="$MPI_TYPE" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=30 \
        --ntasks="$ranks" --nodes=$(((ranks - 1) / SLURM_NTASKS_PER_NODE + 1)) \
        "$GPUWRITE" --json --output "$RESULTS/sweep.h5" ${STRIPE_COUNT:+--stripe-count "$STRIPE_COUNT"} \
        ${STRIPE_SIZE:+--stripe-size "$STRIPE_SIZE"} "$@" >"$RESULTS/running" || status=$?
    [ "$status" != 0 ] || mv "$RESULTS/running" "$RESULTS/ranks-$ranks.json"
    rm -f "$RESULTS/sweep.h5" "$RESULTS/running"
    return "$status"
}

tabulate() {
    python3 - "$RESULTS" <<'END'
import json, pathlib, sys

runs = [json.loads(path.read_text()) for path in pathlib.Path(sys.argv[1]).glob("ranks-*.json")]
runs.sort(key=lambda run: run["ranks"])
print("ranks  device  seconds     GB/s  speed-up   ratio  compress  transfer     write")
for run in runs:
    seconds = run["seconds"]
    rate = run["bytes_in"] / seconds["total"] / 1e9
    speed_up = runs[0]["seconds"]["total"] / seconds["total"]
    print(
        f"{run['ranks']:5} {run['device']:>7} {seconds['total']:8.3f} {rate:8.3f} {speed_up:9.2f} {run['ratio']:7.2f}",
        *(f"{seconds[stage]:9.3f}" for stage in ("compress", "transfer", "write")),
    )
END
}

# The sweep takes the powers of two, and then all ranks of the job.
most=$((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE))
counts=()
for ((ranks = 1; ranks < most; ranks *= 2)); do counts+=("$ranks"); done

status=0
for ranks in "${counts[@]}" "$most"; do
    [ ! -e "$RESULTS/ranks-$ranks.json" ] || continue
    [ -z "$signalled" ] || { status=75; break; }
    measure "$ranks" "$@" || { status=$?; break; }
done

tabulate >"$RESULTS/table.txt"
cat "$RESULTS/table.txt"
if [ "$status" = 75 ]; then
    echo "Stopped early. To continue, submit this script again with the same arguments: $*" >&2
fi
exit "$status"
