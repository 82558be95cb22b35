#!/usr/bin/env bash
# Train on every host of a hostfile, over pdsh and ssh. `gpt2zh doctor --hostfile hostfile` checks them first.
#
#   launch/hostfile.sh hostfile --config gpt2-small data.path=data out_dir=runs/small
#
# MASTER_ADDR and MASTER_PORT change where the ranks meet. NCCL_*, GLOO_* and WANDB_* go to every host.
# After Ctrl-C or SIGTERM, DeepSpeed kills the ranks in 30 seconds, and that cannot be raised. Where a step and
# a save take longer, stop the run with train.max_minutes, or send SIGUSR1 to any one rank.
set -euo pipefail

fail() {
    echo "error: $1" >&2
    exit 1
}

# Without its hostfile DeepSpeed would train on this machine alone.
[[ -f ${1:-} ]] || fail "${1:-The first argument} is no hostfile. Usage: $0 HOSTFILE [--config C] [KEY=VALUE...]"
hostfile=$1
shift
# DeepSpeed's `cd` on the hosts is unquoted, and when it fails the job runs in the home folder.
[[ $(pwd -P) != *[[:space:]\'\"\`\$\&\;\|\<\>\(\)\\%]* ]] ||
    fail "DeepSpeed cannot start from $(pwd -P). Use a folder with no spaces or shell characters in its path."

# pdsh fills in %n and the like, then each host's shell reads the text between double quotes.
escape() {
    sed -e 's/[\\$`]/\\&/g' -e 's/%/%%/g' <<<"$1"
}

arguments=()
for argument; do
    argument=$(escape "$argument")
    # DeepSpeed quotes an argument only if it has a space.
    [[ $argument == *" "* ]] || argument=\"${argument//\"/\\\"}\"
    arguments+=("$argument")
done

# DeepSpeed forwards what one file lists. Ours has the user's own files, then this shell's variables, which win.
variables=$(mktemp)
for file in ~/"${DS_ENV_FILE:-.deepspeed_env}" "${DS_ENV_FILE:-.deepspeed_env}"; do
    [[ ! -f $file ]] || LC_ALL=C sed 's/^\xef\xbb\xbf//' "$file" | grep -aE '^\s*\w+\s*=' || true
done >"$variables"
for name in "${!NCCL_@}" "${!GLOO_@}" "${!WANDB_@}"; do
    if [[ $name == WANDB_API_KEY ]]; then
        echo "WANDB_API_KEY is not forwarded, since ps and the log would show it. Run \`wandb login\` on the first host." >&2
    else
        value=$(escape "${!name//$'\n'/ }")
        printf '%s=%s\n' "$name" "${value//\"/\\\"}" >>"$variables"
    fi
done
# Open but nameless, it needs no cleaning up.
exec 3<"$variables"
rm "$variables"
export DS_ENV_FILE=/dev/fd/3

# Otherwise ssh waits for ever for a host that has lost power, and the launcher with it.
export PDSH_SSH_ARGS_APPEND="${PDSH_SSH_ARGS_APPEND:-} -o BatchMode=yes -o ServerAliveInterval=60"

# With --force_multi a file of one host goes through ssh too, so the quoting above holds for it.
exec deepspeed --hostfile="$hostfile" --force_multi --master_addr="${MASTER_ADDR:-}" \
    --master_port="${MASTER_PORT:-29500}" --log_level=warning --module gpt2zh.train "${arguments[@]}"
