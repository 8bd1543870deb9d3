#!/bin/bash
# This script uses 64 GPUs, and starts the ranks with mpirun. The ranks of a node see all of its GPUs, and
# take one each.
#
#   sbatch slurm/64-gpus-mpirun.sbatch CONFIG [options for gpuwrite]

# Slurm does not know mpirun's ranks, so it signals this shell (B:), which passes the signal on.
#SBATCH --signal=B:USR1@300
#SBATCH --job-name=gpuwrite

# ---- Site settings. Flags to sbatch, and the environment, override them. ----
##SBATCH --account=my-project
##SBATCH --partition=gpu
#SBATCH --nodes=16
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=00:30:00
# sbatch reads no directive after the first command.
# module load openmpi
GPUWRITE=${GPUWRITE:-gpuwrite}
MPIRUN=${MPIRUN:-mpirun}       # the mpirun of the MPI that gpuwrite was built with
STRIPE_COUNT=${STRIPE_COUNT:-} # for Lustre, such as 16
STRIPE_SIZE=${STRIPE_SIZE:-}   # for Lustre, such as 4MiB
# ---- End of site settings. ----

set -eu
: "${1:?give a config after the name of the script}"

# After SIGTERM, Open MPI 4 otherwise gives the ranks only a second or two to close the file.
export OMPI_MCA_odls_base_sigkill_timeout=${OMPI_MCA_odls_base_sigkill_timeout:-10}

# mpirun runs in the background, because a shell runs no trap during a foreground command. Without --bind-to
# none, Open MPI may bind all threads of a rank to one core.
"$MPIRUN" --bind-to none "$GPUWRITE" --continue ${STRIPE_COUNT:+--stripe-count "$STRIPE_COUNT"} \
    ${STRIPE_SIZE:+--stripe-size "$STRIPE_SIZE"} "$@" &
launcher=$!
signalled=
trap 'signalled=yes interrupted=yes; kill -USR1 "$launcher" 2>/dev/null || true' USR1 TERM

# A signal interrupts `wait` while mpirun is still running, so the loop waits again.
interrupted=yes
while [ "$interrupted" ]; do
    interrupted='' status=0
    wait "$launcher" || status=$?
done

# When mpirun gets SIGTERM itself, it does not pass on the ranks' exit status of 75.
if [ "$status" = 75 ] || { [ "$signalled" ] && [ "$status" != 0 ]; }; then
    echo "Stopped early. To continue, submit this script again with the same arguments: $*" >&2
fi
exit "$status"
