"""Measure kills, the cost of checkpoints, and `plan` against real runs.

The results go to benchmarks/results/resilience.md. The network part needs root and iproute2.
"""

import collections
import json
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import workloads
from commands import fit, hpctensor
from results import Report

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from hosts import two_hosts
from killing import killed_and_resumed, read_model

METHODS = ("als", "mu")
KILLS = 50


def kills(report: Report) -> None:
    tensor = workloads.generated("small.h5", "30000,40,20000", 100_000)
    report.table(f"{KILLS} kills", "method", "killed during", "largest difference from a whole run")
    for number, method in enumerate(METHODS):
        job = "cp", tensor, "-r", 8, "--method", method, "--seed", 0, "--max-iters", 20, "--tol", 0
        moments: collections.Counter[str] = collections.Counter()
        with tempfile.TemporaryDirectory() as root:
            hpctensor(*job, "-o", Path(root, "whole.h5"))
            expected, worst = read_model(Path(root, "whole.h5")), 0.0
            for seed in range(number, KILLS, len(METHODS)):
                (folder := Path(root, str(seed))).mkdir()
                model, moment = killed_and_resumed(job, folder, seed, 0.2)
                moments[moment] += 1
                worst = max(worst, float(np.abs(model - expected).max()))
        report.row(method, ", ".join(f"{k} {n}" for k, n in moments.items()), f"{worst:.1e}")


def checkpoint_cost(report: Report) -> None:
    """On long modes, where the state is largest beside the work of a sweep."""
    tensor = workloads.generated("long-modes.tns", *workloads.SKEWED["long-modes"])
    report.table("Checkpoints at the default interval", "run, s", "checkpoints, s", "share")
    options = "--loss", "poisson", "--max-iters", 400, "--tol", 0, "--checkpoint", "checkpoint.h5"
    run = hpctensor("cp", tensor, "--rank", 16, *options)
    saving = run["seconds"]["checkpoint"]
    report.row(f"{run['wall']:.0f}", f"{saving:.2f}", f"{saving / run['wall']:.2%}")


def predictions(report: Report) -> None:
    report.table("`plan` over a real run on 2 processes", "tensor", "method", "seconds", "memory")
    for tensor in workloads.skewed()[:3]:
        for method, sweeps in zip(METHODS, (10, 2), strict=True):
            plan = hpctensor("plan", tensor, "--rank", 16, "--method", method, "--processes", 2)
            fit(tensor, method, 16, 1, processes=2)  # compiling takes memory too
            run = fit(tensor, method, 16, sweeps, processes=2)
            seconds = plan["predicted_seconds"]["sweep"] * sweeps / run["seconds"]["solve"]
            memory = plan["memory_bytes_per_process"] / run["peak_memory_bytes"]
            report.row(tensor.stem, method, f"{seconds:.2f}", f"{memory:.2f}")


def network(report: Report) -> None:
    """`plan` runs on the same two hosts, so it times the link itself."""
    tensor = workloads.generated("medium.h5", "30000,20000,10000", 500_000)
    columns = "link", "processes a host", "method", "measured, ms", "`plan`, ms", "ratio"
    report.table("Communication a sweep, between two throttled hosts", *columns)
    for rate, each in (("100mbit", 1), ("400mbit", 1), ("100mbit", 2)):
        with two_hosts(rate) as hosts:
            for method in METHODS:
                job = tensor, "--rank", 16, "--method", method, "--threads", 1, "--json"
                planning, fitting = ("--processes", 2 * each), ("--max-iters", 8, "--tol", 0)
                plan = json.loads(hosts.run("plan", *job, *planning, processes_each=each).stdout)
                run = json.loads(hosts.run("cp", *job, *fitting, processes_each=each).stdout)
                real = run["seconds"]["communicate"] / run["iterations"]
                model = plan["predicted_seconds"]["communicate"]
                times = f"{1000 * real:.0f}", f"{1000 * model:.0f}", f"{real / model:.2f}"
                report.row(rate, each, method, *times)


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(["kills", "cost", "plan", "network"]), multiple=True)
def main(only: tuple[str, ...]) -> None:
    report = Report("resilience")
    parts = {"kills": kills, "cost": checkpoint_cost, "plan": predictions, "network": network}
    for name in only or parts:
        parts[name](report)


if __name__ == "__main__":
    main()
