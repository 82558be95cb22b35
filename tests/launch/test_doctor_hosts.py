"""`gpt2zh doctor --hostfile` against two real hosts."""

import re
import signal
import time

import pytest

pytestmark = pytest.mark.drill


def doctor(cluster, *arguments, env=None):
    """The exit status, and each host's lines."""
    started = time.monotonic()
    job = cluster.nodes[0].start("gpt2zh", "doctor", "--hostfile", "hostfile", *arguments, env=env)
    status = job.wait()
    assert time.monotonic() - started < 30 and "Traceback" not in job.output, job.output
    assert not list(cluster.root.rglob(".doctor-*"))
    print(job.output)
    sections = re.findall(r"^(\S.*)\n((?:  .*\n)+)", job.output, re.MULTILINE)
    return status, {host: re.sub(" +", " ", lines) for host, lines in sections}


def test_healthy_hosts(cluster):
    status, said = doctor(cluster)
    assert status == 0
    for host in ("node0", "node1"):
        for check in ("ssh", "pdsh", "install", "devices", "precisions", "interface", "all-reduce"):
            assert f"ok {check} " in said[host]
    assert "ok folder shares" in said["node1"]
    assert re.search(r"16 MiB among 2 hosts over gloo in \d+ ms", said["node0"])


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["down", "hung"])
def test_a_host_whose_sshd_does_not_answer(cluster, fault):
    cluster.nodes[1].sshd.process.send_signal(fault)
    status, said = doctor(cluster)
    assert status == 1 and "FAIL" not in said["node0"]
    assert "FAIL ssh" in said["node1"] and "ssh-copy-id node1" in said["node1"]


def test_local_disks_and_the_loopback_trap(cluster):
    (cluster.work / ".deepspeed_env").unlink()
    status, said = doctor(cluster, "--out", cluster.local / "new" / "run")
    assert status == 1
    assert re.search("warn folder .* is not shared with node0", said["node1"])
    for host in ("node0", "node1"):
        assert re.search("FAIL interface .*127.0.0.1.*GLOO_SOCKET_IFNAME=eth0", said[host])


def test_another_version_and_an_address_that_only_the_first_host_reaches(cluster):
    first, second = cluster.nodes
    (second.disk / "deepspeed-0.1.dist-info").mkdir()
    (second.disk / "deepspeed-0.1.dist-info" / "METADATA").write_text("Name: deepspeed\nVersion: 0.1\n")
    first.ip("address", "add", "198.51.100.1/32", "dev", "lo")
    status, said = doctor(cluster, env={"PYTHONPATH": str(cluster.local), "MASTER_ADDR": "198.51.100.1"})
    assert status == 1 and "FAIL" not in said["node0"]
    assert "FAIL versions It has deepspeed 0.1, node0 has" in said["node1"]
    assert re.search("FAIL network It cannot reach node0 at 198.51.100.1.*MASTER_ADDR", said["node1"])


def test_a_host_that_hangs_after_logging_in(cluster):
    (cluster.nodes[1].disk / "torch.py").write_text("import time; time.sleep(60)")
    status, said = doctor(cluster, env={"PYTHONPATH": str(cluster.local)})
    assert status == 1 and "FAIL" not in said["node0"]
    assert "FAIL devices no answer in time" in said["node1"]
