#!/bin/bash
# Trains one fold. `asc-dist cv --slurm` adds a profile's options and set-up lines. By hand, the index is the fold:
#
#   sbatch --array=1-4 --time=4:00:00 --gpus-per-node=1 --cpus-per-task=4 train.sbatch lcnn --data DIR
#
# `asc-dist job train` starts one task on each node with srun. Where the job has several GPUs or nodes, each task
# starts one process for each. At the warning below, or at preemption, the fold saves and this task alone is requeued.
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -eo pipefail
trap '' USR1 # the warning would kill this shell during the set-up

# Set-up lines, such as `module load`, go here.

exec asc-dist job train "$@" # exec, because SLURM warns this process only
