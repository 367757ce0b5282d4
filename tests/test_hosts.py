"""Jobs across two hosts, over TCP."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from hosts import LINK, two_hosts, why_unavailable

import hpctensor as ht

UNAVAILABLE = why_unavailable()
pytestmark = pytest.mark.skipif(bool(UNAVAILABLE), reason=str(UNAVAILABLE))


@pytest.fixture(scope="module")
def hosts():
    with two_hosts() as made:
        yield made


@pytest.mark.parametrize("method", ["als", "mu"])
def test_two_hosts_give_the_model_of_one(hosts, tmp_path, method):
    tensor, output = tmp_path / "x.h5", tmp_path / "model.h5"
    # Long modes are partitioned, and the rows of the short one are shared.
    ht.generate((3000, 2000, 3), 4, nonzeros=8000, seed=1, output=tensor)
    expected = ht.cp(tensor, 4, method=method, seed=0, max_iters=10, tol=0, threads=1)
    fit = "--rank", 4, "--method", method, "--seed", 0, "--max-iters", 10, "--tol", 0
    before = hosts.bytes_sent()
    done = hosts.run("cp", tensor, *fit, "-o", output, "--json", processes_each=2)
    crossed, summary = np.subtract(hosts.bytes_sent(), before), json.loads(done.stdout)

    assert summary["processes"] == 4
    with h5py.File(output) as model:
        np.testing.assert_allclose(model["weights"], expected.weights, rtol=1e-8)
        for mode, factor in enumerate(expected.factors):
            np.testing.assert_allclose(model[f"factors/{mode}"], factor, rtol=0, atol=1e-8)
    # About a third of the exchanged rows cross in each direction. Starting MPI takes far less.
    assert crossed.min() > max(200_000, 10 * summary["bytes_per_iteration"] / 6)


def test_doctor_sees_two_nodes(hosts):
    report = json.loads(hosts.run("doctor", "--json", processes_each=2).stdout)
    assert (report["processes"], report["nodes"], report["allreduce"]["correct"]) == (4, 2, True)
    groups = report["node_groups"]
    assert sorted(host for group in groups for host in group["hosts"]) == ["host0", "host1"]
    assert {group["processes"] for group in groups} == {2}
    advised = "library" in [finding["check"] for finding in report["findings"]]
    assert advised == report["mpi"]["library"]["bundled"]


def test_a_rate_holds_both_ways_and_nothing_is_left():
    with two_hosts(rate="100mbit") as throttled:
        for host in throttled.hosts:
            assert "rate 100Mbit" in host.call("tc", f"qdisc show dev {LINK}")
    assert not throttled.folder.exists()
    assert not any(Path(f"/proc/{host.holder}").exists() for host in throttled.hosts)
