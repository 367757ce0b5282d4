"""Measure start-up, parallel speed-up, balance and memory, into benchmarks/results/scale.md."""

import tempfile
from pathlib import Path

import click
import workloads
from commands import BIN, fit, hpctensor, timed
from results import Report

METHODS = {"als": 10, "mu": 2}  # with their sweeps
RANK, MEDIUM, REPEATS = 16, 20_000_000, 3


def start_up(report: Report) -> None:
    report.table("Start-up", "command", "seconds")
    report.row("--help", f"{min(timed(BIN / 'hpctensor', '--help')[1] for _ in range(5)):.2f}")
    for method in METHODS:
        with tempfile.TemporaryDirectory() as folder:
            tiny = Path(folder, "tiny.tns")
            tiny.write_text("2 2 2 6.5\n1 3 1 2\n1 2 1 1\n2 3 1 5\n1 1 2 3\n")
            command = "cp", tiny, "--rank", 2, "--method", method, "-o", "model.h5"
            for cache in ("cold", "warm"):
                seconds = hpctensor(*command, env={"HPCTENSOR_CACHE": folder})["wall"]
                report.row(f"tiny {method} fit, {cache} cache", f"{seconds:.2f}")


def speed_up(report: Report) -> None:
    title = f"Solving {MEDIUM:,} nonzeros, best of {REPEATS}"
    report.table(title, "tensor", "method", "ms a sweep", "2 threads", "2 processes", "compute gap")
    for name, heavy_row in (("skewed", False), ("half in one row", True)):
        tensor = workloads.large(MEDIUM, heavy_row)
        for method, sweeps in METHODS.items():
            runs = [
                [fit(tensor, method, RANK, sweeps, *cores) for cores in ((1, 1), (2, 1), (1, 2))]
                for _ in range(REPEATS)
            ]
            best = [
                min(each, key=lambda run: run["seconds"]["solve"])
                for each in zip(*runs, strict=True)
            ]
            one, threads, processes = (run["seconds"]["solve"] for run in best)
            computing = best[2]["compute_seconds"]
            report.row(
                *(name, method, f"{1000 * one / sweeps:.0f}"),
                *(f"{one / threads:.2f}x", f"{one / processes:.2f}x"),
                f"{computing['most'] / computing['least'] - 1:.1%}",
            )


def balance(report: Report) -> None:
    columns = "tensor", "method", "processes", "cost", "nonzeros", "bytes received"
    report.table("Imbalance by `plan`: largest over mean", *columns)
    tensors = {
        "skewed": workloads.large(MEDIUM),
        "half in one row": workloads.large(MEDIUM, heavy_row=True),
        "a mode of 3": workloads.generated("three.h5", "12000,3,29000", 5_000_000),
    }
    for name, tensor in tensors.items():
        for method in METHODS:
            for processes in (64, 1024):
                options = "--rank", RANK, "--method", method, "--processes", processes
                plan = hpctensor("plan", tensor, *options)
                keys = "imbalance", "nonzero_imbalance", "received_imbalance"
                report.row(name, method, processes, *(f"{plan[key]:.3f}" for key in keys))


def memory(report: Report, nonzeros: int) -> None:
    report.table(
        f"{nonzeros:,} nonzeros, 3 sweeps",
        *("tensor", "method", "peak bytes a nonzero", "largest of 4 processes"),
        *("ms a sweep", "sweep over a tenth's", "command over a tenth's"),
    )
    for name, heavy_row in (("skewed", False), ("half in one row", True)):
        tensor, tenth = (workloads.large(count, heavy_row) for count in (nonzeros, nonzeros // 10))
        for method in METHODS:
            fit(tenth, method, RANK, 1)  # fills the kernel cache
            small, one = fit(tenth, method, RANK, 3), fit(tensor, method, RANK, 3)
            four = fit(tensor, method, RANK, 1, processes=4)
            solve, peak = one["seconds"]["solve"], one["peak_memory_bytes"]
            report.row(
                *(
                    name,
                    method,
                    f"{peak / nonzeros:.1f}",
                    f"{four['peak_memory_bytes'] / peak:.1%}",
                ),
                *(f"{1000 * solve / 3:.0f}", f"{solve / small['seconds']['solve']:.1f}x"),
                f"{one['wall'] / small['wall']:.1f}x",
            )


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(["start", "speed", "balance", "memory"]), multiple=True)
@click.option("--nonzeros", default=100_000_000, show_default=True, help="For the memory table.")
def main(only: tuple[str, ...], nonzeros: int) -> None:
    report = Report("scale")
    parts = {"start": start_up, "speed": speed_up, "balance": balance}
    parts["memory"] = lambda report: memory(report, nonzeros)
    for name in only or parts:
        parts[name](report)


if __name__ == "__main__":
    main()
