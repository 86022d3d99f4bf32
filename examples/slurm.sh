#!/usr/bin/env bash
# sbatch examples/slurm.sh res_dcgan_roi --data /shared/cells --out /shared/runs/a --config paper
# Submit it from the clone, after `make install`. Every node must see the same clone, data and --out.
#SBATCH --job-name=cervai
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
srun .venv/bin/torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node gpu \
  --rdzv-backend c10d --rdzv-endpoint "${nodes[0]}:29500" --rdzv-id "$SLURM_JOB_ID" \
  --module cervai pipeline "$@"
