"""Time hpctensor beside the peers on PATH, and write a table and a plot to benchmarks/results."""

import shutil
import statistics
import tempfile
from pathlib import Path

import click
import workloads
from commands import PEERS, fit, splatt_wall, sweep_seconds
from results import Report, plot

RIVALS = {"als": ("splatt", "alto"), "mu": ("alto",)}
TITLES = {"als": "ALS sweep", "mu": "Poisson MU sweep, 10 inner steps"}
LARGE_BYTES = 40_000_000
SWEEPS = {("als", False): 50, ("als", True): 8, ("mu", False): 4, ("mu", True): 1}


def sweeps(
    report: Report, tensors: list[Path], method: str, ranks: list[int], threads: int, repeats: int
) -> dict[str, list[float]]:
    """Each tensor's speed-up at each rank, if there is a peer."""
    tools = ["hpctensor", *filter(shutil.which, RIVALS[method])]
    title = f"{TITLES[method]}, {threads} thread(s): ms for {' / '.join(tools)}"
    report.table(title, "tensor", *(f"rank {rank}" for rank in ranks))
    ratios: dict[str, list[float]] = {}
    for tensor in tensors:
        cells, count = [], SWEEPS[method, tensor.stat().st_size > LARGE_BYTES]
        for rank in ranks:
            runs = [
                [sweep_seconds(tool, tensor, method, rank, count, threads) for tool in tools]
                for _ in range(repeats)
            ]
            ours, *theirs = best = [min(times) for times in zip(*runs, strict=True)]
            cells.append(" / ".join(f"{1000 * time:.{1 if time < 0.1 else 0}f}" for time in best))
            if theirs:
                ratios.setdefault(tensor.stem, []).append(min(theirs) / ours)
                cells[-1] = f"**{min(theirs) / ours:.2f}x** {cells[-1]}"
        report.row(tensor.stem, *cells)
    if ratios:
        columns = list(zip(*ratios.values(), strict=True))
        report.row("geometric mean", *(f"**{statistics.geometric_mean(c):.2f}x**" for c in columns))
        every = [ratio for column in columns for ratio in column]
        report.say(f"\nOver all: {statistics.geometric_mean(every):.2f}x; least {min(every):.2f}x.")
    return ratios


def whole_command(report: Report, tensors: list[Path], repeats: int) -> None:
    title = "Text to saved model, 50 ALS sweeps at rank 16: seconds for hpctensor / splatt"
    report.table(title, "tensor", "1 process", "2 processes")
    for tensor in tensors:
        cells = []
        for processes, peer in ((1, "splatt"), (2, "splatt-mpi")):
            fit(tensor, "als", 16, 1, processes=processes)  # fills the kernel cache
            ours = min(fit(tensor, "als", 16, 50, 1, processes)["wall"] for _ in range(repeats))
            cells.append(f"{ours:.2f}")
            if shutil.which(peer):
                theirs = min(splatt_wall(tensor, 16, 50, processes) for _ in range(repeats))
                cells[-1] = f"**{theirs / ours:.2f}x** {ours:.2f} / {theirs:.2f}"
        report.row(tensor.stem, *cells)


@click.command(help=__doc__ + " TENSORS are 1-based .tns or .tns.gz files.")
@click.argument(
    "tensors", nargs=-1, type=click.Path(exists=True, resolve_path=True, path_type=Path)
)
@click.option("--skewed/--no-skewed", default=True, help="Add five generated tensors of 5M+.")
@click.option("--only", type=click.Choice(["als", "mu", "whole"]), multiple=True)
@click.option("--ranks", default="10,16,32,100", show_default=True)
@click.option("--threads", default=1, show_default=True, help="For the sweeps of every tool.")
@click.option("--repeats", default=1, show_default=True, help="Keep each tool's best of this many.")
def main(
    tensors: tuple[Path, ...],
    skewed: bool,
    only: tuple[str, ...],
    ranks: str,
    threads: int,
    repeats: int,
) -> None:
    report, parts = Report("peers"), only or ("als", "mu", "whole")
    absent = [peer for peer in PEERS if not shutil.which(peer)]
    report.say(f"Peers not on PATH: {', '.join(absent) or 'none'}.")
    rank_list, ratios = [int(rank) for rank in ranks.split(",")], {}
    with tempfile.TemporaryDirectory() as folder:
        sources = [*tensors, *(workloads.skewed() if skewed else [])]
        plain = [workloads.plain_text(tensor, Path(folder)) for tensor in sources]
        for method in (part for part in parts if part in RIVALS):
            if found := sweeps(report, plain, method, rank_list, threads, repeats):
                ratios[TITLES[method]] = found
        if "whole" in parts:
            whole_command(report, [t for t in plain if t.stat().st_size > LARGE_BYTES], repeats)
    if ratios:
        plot(ratios, rank_list, report.path.with_suffix(".png"))


if __name__ == "__main__":
    main()
