#!/usr/bin/env bash
# Tests every node of a Slurm job, and ends with one verdict and its exit status. Arguments go to allocator-stress:
#
#   sbatch --nodes=16 --gpus-per-node=4 test-nodes.sbatch --budget 300
#
# Submit it from a folder that all the nodes share. ALLOCATOR_STRESS names the program, if it is not on the PATH.
#SBATCH --job-name=allocator-stress
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=10
# The trials stop shortly before the time limit, since `sbatch --wait` can give status 0 for a job that reaches it.
#SBATCH --signal=TERM@30
set -uo pipefail

program=${ALLOCATOR_STRESS:-allocator-stress}

# A new folder, so that no report of an earlier job can stand in for a node that never starts.
reports=stress-$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}
mkdir "$reports" || exit 2

# To cancel a job, Slurm sends SIGTERM, and SIGKILL only later. The summary fits in between.
trap 'echo "The job was told to stop."' TERM

# A node that fails must not end the others' trials.
srun --label --kill-on-bad-exit=0 --wait=0 "$program" --runtime cuda --quiet --json "$reports/%h-%r.json" "$@"
srun_status=$?

"$program" summarize --nodes "$SLURM_JOB_NUM_NODES" "$reports"/*.json || exit
if ((srun_status != 0)); then
  echo "The reports are clean, but srun gave status $srun_status." >&2
  exit 2
fi
