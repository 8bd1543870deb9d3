#!/bin/bash
# This script uses one node, with a rank for each GPU. The ranks see all of the GPUs, and take one each.
#
#   sbatch slurm/one-node.sbatch CONFIG [options for gpuwrite]

# Slurm sends this signal straight to the ranks, five minutes before the time limit.
#SBATCH --signal=USR1@300
#SBATCH --job-name=gpuwrite

# ---- Site settings. Flags to sbatch, and the environment, override them. ----
##SBATCH --account=my-project
##SBATCH --partition=gpu
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=00:30:00
# sbatch reads no directive after the first command.
# module load openmpi
GPUWRITE=${GPUWRITE:-gpuwrite}
MPI_TYPE=${MPI_TYPE:-pmix}     # one of `srun --mpi=list`
STRIPE_COUNT=${STRIPE_COUNT:-} # for Lustre, such as 4
STRIPE_SIZE=${STRIPE_SIZE:-}   # for Lustre, such as 4MiB
# ---- End of site settings. ----

set -eu
: "${1:?give a config after the name of the script}"
# If a signal reaches this shell too, the shell must survive to report the result.
trap : USR1 TERM

# The ranks of a stopped run all exit with 75, so the first rank to exit must not get the others killed. If a
# rank crashes, --wait ends the others.
status=0
srun --mpi="$MPI_TYPE" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=30 \
    "$GPUWRITE" --continue ${STRIPE_COUNT:+--stripe-count "$STRIPE_COUNT"} \
    ${STRIPE_SIZE:+--stripe-size "$STRIPE_SIZE"} "$@" || status=$?

if [ "$status" = 75 ]; then
    echo "Stopped early. To continue, submit this script again with the same arguments: $*" >&2
fi
exit "$status"
