"""The scripts in launch/, on this machine alone. Small programs stand in for Slurm's."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from benchmarks.forked import free_port
from tests.support.cluster import Job, write_program
from tests.support.runs import BIN, ROOT

# One task a node. Like the real one, it passes SIGUSR1 on and ends with the worst status.
SRUN = """
while [[ $1 == --* ]]; do shift; done
for ((node = 0; node < SLURM_JOB_NUM_NODES; node++)); do
    SLURM_NODEID=$node "$@" &
    tasks+=($!)
done
trap 'kill -USR1 "${tasks[@]}"' USR1
worst=0
for task in "${tasks[@]}"; do
    while kill -0 "$task" 2>/dev/null; do wait "$task"; done
    wait "$task" || worst=$?
done
exit $worst
"""
SCONTROL = """
case "$1 $2" in
    "show hostnames") printf '127.0.0.1\\n127.0.0.1\\n' ;;
    "show job") echo "JobId=$3 PreemptEligibleTime=2030-01-01T00:00:00 PreemptTime=${PREEMPT_TIME:-None}" ;;
    requeue*) echo "$2" >>requeued ;;
esac
"""


@pytest.fixture
def start(tmp_path):
    write_program(tmp_path / "bin" / "srun", SRUN)
    write_program(tmp_path / "bin" / "scontrol", SCONTROL)
    jobs = []

    def start(script, *arguments, cwd=tmp_path, **variables):
        environment = {
            **os.environ,
            "PATH": os.pathsep.join([str(tmp_path / "bin"), str(BIN), os.environ["PATH"]]),
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "MASTER_ADDR": "",
            "MASTER_PORT": str(free_port()),
            "SLURM_JOB_ID": "7",
            "SLURM_JOB_NUM_NODES": "2",
            "SLURM_JOB_NODELIST": "localhost",
            **variables,
        }
        log = tmp_path / f"{len(jobs)}.log"
        jobs.append(Job([ROOT / "launch" / script, *arguments], log, cwd=cwd, env=environment))
        return jobs[-1]

    yield start
    for job in jobs:
        if job.process.poll() is None:
            for process in [*descendants(job), job.process]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            job.wait()


def descendants(job):
    return psutil.Process(job.process.pid).children(recursive=True)


def test_shellcheck():
    if not shutil.which("shellcheck"):
        pytest.skip("needs shellcheck: apt-get install shellcheck")
    done = subprocess.run(["shellcheck", *(ROOT / "launch").glob("*.sh")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_hostfile_script_refuses_what_deepspeed_would_silently_get_wrong(start, tmp_path):
    job = start("hostfile.sh", "missing")
    assert job.wait() == 1 and "missing is no hostfile" in job.output
    (tmp_path / "my work").mkdir()
    (tmp_path / "hostfile").write_text("localhost slots=1\n")
    job = start("hostfile.sh", "../hostfile", cwd=tmp_path / "my work")
    assert job.wait() == 1 and "no spaces" in job.output


def test_the_hostfile_script_has_ssh_notice_a_silent_host_and_leaves_no_file(start, tmp_path):
    write_program(tmp_path / "bin" / "deepspeed", 'echo "$PDSH_SSH_ARGS_APPEND"; ls -A "$TMPDIR"')
    (tmp_path / "hostfile").write_text("localhost slots=1\n")
    (tmp_path / "scratch").mkdir()
    job = start("hostfile.sh", "hostfile", PDSH_SSH_ARGS_APPEND="-4", TMPDIR=str(tmp_path / "scratch"))
    assert job.succeed() == "-4 -o BatchMode=yes -o ServerAliveInterval=60\n"


@pytest.mark.parametrize(
    ("torchrun", "preempted", "status", "requeued"),
    [
        ("exit 0", False, 0, False),
        ("exit 3", False, 3, False),
        ("kill -USR1 $BATCH; sleep 0.3; exit 0", False, 0, False),
        ("kill -USR1 $BATCH; sleep 0.3; exit 1", False, 0, True),
        ("kill -TERM $BATCH; sleep 0.3; exit 1", False, 1, False),
        ("kill -TERM $BATCH; sleep 0.3; exit 1", True, 0, True),
        ("exit 1", True, 0, True),
    ],
    ids=["finished", "failed", "just in time", "time limit", "cancelled", "pre-empted", "grace time"],
)
def test_when_slurm_requeues(start, tmp_path, torchrun, preempted, status, requeued):
    batch = "read -r _ _ _ BATCH _ </proc/$PPID/stat"
    write_program(tmp_path / "bin" / "torchrun", f"trap '' USR1; sleep 0.1; {batch}; {torchrun}")
    when = "2030-01-01T00:00:00" if preempted else "None"
    job = start("slurm.sh", RANKS="1", SLURM_JOB_NUM_NODES="1", PREEMPT_TIME=when)
    assert job.wait() == status, job.output
    assert (tmp_path / "requeued").exists() == requeued


@pytest.mark.drill
def test_slurm_saves_at_the_time_limit_and_the_requeued_job_finishes(start, tmp_path, long_run, unbroken):
    run = long_run(tmp_path / "我的 run")
    job = start("slurm.sh", *run.arguments())
    job.wait_for_step(run, 3)
    job.process.send_signal(signal.SIGUSR1)
    assert "2 rank(s)" in job.succeed() and "Stopped and saved" in job.output
    assert run.checkpoints()[-1] == run.steps()[-1] < len(unbroken)
    assert (tmp_path / "requeued").read_text() == "7\n"

    assert "Resuming" in start("slurm.sh", *run.arguments(), RANKS="1").succeed()
    assert run.series() == pytest.approx(unbroken, abs=1e-4)
    assert (tmp_path / "requeued").read_text() == "7\n"


@pytest.mark.drill
def test_one_node_outlives_a_killed_rank_and_saves_on_sigusr1(start, tmp_path, long_run, unbroken):
    run = long_run(tmp_path / "我的 run")
    job = start("one_node.sh", *run.arguments(), RANKS="2")
    job.wait_for_step(run, 7)
    rank = descendants(job)[-1]
    assert rank.environ()["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] == "300"
    rank.kill()
    job.wait_for_step(run, run.steps()[-1] + 10)
    job.process.send_signal(signal.SIGUSR1)
    job.wait()
    assert "Resuming" in job.output and "Stopped and saved" in job.output, job.output
    assert run.checkpoints()[-1] == run.steps()[-1]
    assert run.series() == pytest.approx(unbroken[: len(run.steps())], abs=1e-4)
