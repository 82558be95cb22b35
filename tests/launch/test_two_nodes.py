"""The real launchers, across two network namespaces."""

import json
import shutil
import signal

import psutil
import pytest
import torch

from gpt2zh.data.pack import pack
from gpt2zh.interop.sources import open_model
from gpt2zh.tokenizer.store import load_tokenizer
from tests.support.cluster import ADDRESSES
from tests.support.runs import ROOT

pytestmark = pytest.mark.drill
TRAIN = ROOT / "train_ddp.py"
SCRIPT = ROOT / "launch" / "hostfile.sh"
GLOO = {"GLOO_SOCKET_IFNAME": "eth0"}


def assert_ended_by_itself(job, run, unbroken):
    assert job.wait(60) != 0
    assert "node0 (rank 0) lost another rank" in job.output, job.output
    assert "2 rank(s)" in job.output
    losses = run.series()
    assert 12 <= len(losses) < len(unbroken)
    assert losses == pytest.approx(unbroken[: len(losses)], abs=1e-4)


def assert_finished(run, unbroken):
    assert run.steps() == list(range(1, len(unbroken) + 1))
    assert run.series() == pytest.approx(unbroken, abs=1e-4)


def test_a_killed_node_with_a_shared_folder(cluster, long_run, unbroken):
    first, second = cluster.nodes
    run = long_run(cluster.work / "run")
    job = first.start("deepspeed", "--hostfile", "hostfile", TRAIN, *run.arguments())
    job.wait_for_step(run, 12)
    second.kill()
    assert_ended_by_itself(job, run, unbroken)

    assert "ranks: 2 → 1" in first.start("python", TRAIN, *run.arguments()).succeed()
    assert_finished(run, unbroken)


def test_a_node_that_loses_power_with_local_disks(cluster, long_run, unbroken):
    first, second = cluster.nodes
    run = long_run(first.disk / "我的 run")
    arguments = run.arguments({"out_dir": cluster.local / run.out.name, "train.timeout_minutes": 0.1})
    impatient = {"PDSH_SSH_ARGS_APPEND": "-o ServerAliveInterval=2"}
    job = first.start(SCRIPT, "hostfile", *arguments, env=impatient)
    job.wait_for_step(run, 12)
    # With its link down first, the node cannot even say that its connections are closed.
    second.ip("link", "set", "eth0", "down")
    second.kill()
    assert_ended_by_itself(job, run, unbroken)
    assert not list(second.disk.rglob("*.pt"))

    step = run.checkpoints()[-1]
    assert len(list(run.checkpoint(step).glob("*optim_states.pt"))) == 2
    first.start("gpt2zh", "convert", cluster.local / run.out.name, "--out", "model.safetensors").succeed()
    alone = long_run(cluster.root / "alone")
    alone.train({"checkpoint.keep_every": step})
    torch.testing.assert_close(
        open_model(cluster.work / "model.safetensors").weights,
        open_model(alone.checkpoint(step)).weights,
        atol=1e-4,
        rtol=0,
    )

    assert "ranks: 2 → 1" in first.start("python", TRAIN, *arguments).succeed()
    assert_finished(run, unbroken)


def test_sigusr1_to_one_rank_stops_every_host(cluster, long_run):
    first, second = cluster.nodes
    run = long_run(cluster.work / "run")
    job = first.start(SCRIPT, "hostfile", *run.arguments())
    job.wait_for_step(run, 2)
    (rank,) = [each for each in map(psutil.Process, second.pids()) if "--local_rank=0" in each.cmdline()]
    rank.send_signal(signal.SIGUSR1)
    assert "Stopped and saved" in job.succeed()
    assert run.checkpoints()[-1] == run.steps()[-1]


def torchrun(rank):
    return ["torchrun", "--nnodes=2", f"--node-rank={rank}", f"--master-addr={ADDRESSES['node0']}", TRAIN]


def no_ssh(rank):
    meeting = [f"--node_rank={rank}", f"--master_addr={ADDRESSES['node0']}"]
    return ["deepspeed", "--hostfile", "hostfile", "--no_ssh", *meeting, TRAIN]


@pytest.mark.parametrize(("launcher", "shared"), [(torchrun, False), (no_ssh, True)])
def test_launchers_without_ssh_resume_a_run_on_two_nodes(cluster, long_run, unbroken, launcher, shared):
    run = long_run((cluster.work if shared else cluster.nodes[0].disk) / "run")
    run.train({"train.max_minutes": 1e-6})
    arguments = run.arguments({"out_dir": (cluster.work if shared else cluster.local) / "run"})
    for node in cluster.nodes:
        node.sshd.process.kill()
    jobs = [node.start(*launcher(rank), *arguments, env=GLOO) for rank, node in enumerate(cluster.nodes)]
    outputs = [job.succeed() for job in jobs]
    assert "ranks: 1 → 2" in outputs[0]
    assert_finished(run, unbroken)
    assert not list(cluster.nodes[1].disk.rglob("*.pt"))


@pytest.mark.parametrize("differs", ["seed", "data"])
def test_the_host_that_differs_is_named(cluster, long_run, packed, sample_corpus, differs):
    first, second = cluster.nodes
    for node in cluster.nodes:
        (node.disk / "config.yaml").write_text("seed: 1")
    shutil.copytree(packed, first.disk / "data")
    if differs == "data":
        shorter = cluster.work / "shorter.jsonl"
        shorter.write_text("".join(sample_corpus.read_text().splitlines(keepends=True)[:-1]))
        pack([shorter], load_tokenizer(packed), second.disk / "data")
    else:
        shutil.copytree(packed, second.disk / "data")
        (second.disk / "config.yaml").write_text("seed: 2")
    run = long_run(cluster.work / "run")
    arguments = [
        "--config",
        cluster.local / "config.yaml",
        *run.arguments({"data.path": cluster.local / "data"}),
    ]
    job = first.start("deepspeed", "--hostfile", "hostfile", TRAIN, *arguments)
    assert job.wait() != 0
    assert job.output.count(f"error: node1 (rank 1) has {differs} = ") == 1, job.output
    assert "Traceback" not in job.output and not run.out.exists()


def test_the_hostfile_script_hands_over_arguments_and_variables_unchanged(cluster):
    # A package in the starting folder comes first on the hosts' path, so this stands in for the trainer.
    (cluster.work / "gpt2zh").mkdir()
    (cluster.work / "gpt2zh" / "__init__.py").touch()
    (cluster.work / "gpt2zh" / "train.py").write_text(
        "import json, os, sys\n"
        "json.dump([sys.argv[2:], dict(os.environ)], open(f'rank{os.environ[\"RANK\"]}.json', 'w'))"
    )
    own = "\ufeffOWN=kept\r\n\r\n# a comment\r\nNCCL_DEBUG=WARN"
    (cluster.work / ".deepspeed_env").write_bytes(own.encode())
    (cluster.root / ".deepspeed_env").write_text("FROM_HOME=too")
    texts = [
        "春天 来了",
        "[从前,今天]",
        "it's",
        'a "b" c',
        '"',
        "$HOME `id`",
        "a;b&c*",
        "5%n%%",
        "a\\",
        'x \\"',
    ]
    variables = {f"WANDB_TEXT{index}": text for index, text in enumerate(texts)}
    variables |= {"NCCL_DEBUG": "INFO", "NCCL_SOCKET_IFNAME": "^lo,docker", "WANDB_MODE": "offline", **GLOO}
    job = cluster.nodes[0].start(SCRIPT, "hostfile", *texts, env={**variables, "WANDB_API_KEY": "not-a-key"})
    assert "wandb login" in job.succeed() and "not-a-key" not in job.output
    for rank in (0, 1):
        arguments, environment = json.loads((cluster.work / f"rank{rank}.json").read_text())
        assert arguments == texts
        assert {name: environment.get(name) for name in variables} == variables
        assert (environment["OWN"], environment["FROM_HOME"]) == ("kept", "too")
        assert "WANDB_API_KEY" not in environment
    assert (cluster.work / ".deepspeed_env").read_bytes() == own.encode()
