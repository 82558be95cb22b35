#!/usr/bin/env bash
#SBATCH --job-name=gpt2zh
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
#
# Train under Slurm, one rank a GPU. Five minutes before the time limit, or when pre-empted, the run saves and the
# job queues again. A finished, failed or cancelled one does not.
#
#   sbatch --nodes=2 --gpus-per-node=8 --time=24:00:00 launch/slurm.sh --config gpt2-small data.path=data
#
# RANKS (on each node), MASTER_ADDR and MASTER_PORT change the defaults. The ranks get every variable of the
# submitting shell. Pre-emption leaves only the cluster's GraceTime and KillWait (30 seconds by default) to save.
set -euo pipefail

ranks=${RANKS:-$(python3 -c 'import torch; print(max(torch.cuda.device_count(), 1))')}
address=${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)}
port=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-300}

# In the background, since a shell runs no trap while it waits for a command in the foreground.
# shellcheck disable=SC2016 # Each node fills in its own SLURM_NODEID.
srun --ntasks-per-node=1 --export=ALL bash -c 'exec torchrun --node-rank="$SLURM_NODEID" "$@"' torchrun \
    --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node="$ranks" --master-addr="$address" --master-port="$port" \
    --signals-to-handle=SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1 --module gpt2zh.train "$@" &
step=$!

out_of_time=false
trap 'out_of_time=true; kill -USR1 "$step" || true' USR1
# Slurm sends SIGTERM to the ranks itself. This shell only has to outlive their save.
trap : TERM
while kill -0 "$step" 2>/dev/null; do
    wait "$step" || true
done
wait "$step" && exit 0
status=$?

# scancel sends SIGTERM too, so only Slurm's own record tells pre-emption from it.
if $out_of_time || [[ $(scontrol show job "$SLURM_JOB_ID") == *PreemptTime=[0-9]* ]]; then
    echo "The run is not finished: queueing job $SLURM_JOB_ID again."
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
