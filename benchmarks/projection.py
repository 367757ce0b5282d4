"""Project the time and memory of an ALS sweep to sizes that were not run. This is a model."""

import math

import click
import numpy as np
from results import Report

from hpctensor.planning.memory import fit_bytes
from hpctensor.planning.timing import PEER_SECONDS
from hpctensor.runtime.memory import BASE_BYTES
from hpctensor.runtime.network import Network
from hpctensor.solvers.cp.als import AlternatingLeastSquares as Solver

SHAPES = {"100k each": (10**5,) * 3, "10M each": (10**7,) * 3}
RANK, THREADS, PER_NODE = 16, 16, 4


def rows_touched(size: int, draws: float) -> float:
    """How many distinct rows that many draws reach, if the k-th row's chance goes as 1/k."""
    edges = np.unique(np.geomspace(1, size + 1, 2000).round())
    chances = 1 / np.sqrt(edges[1:] * edges[:-1]) / (math.log(size) + 0.58)
    return float(np.diff(edges) @ -np.expm1(-draws * chances))


@click.command(help=__doc__)
@click.option("--short-ns", default=4.5, help="Measured ns a nonzero a sweep, on short modes.")
@click.option("--long-ns", default=14.0, help="The same, on long modes.")
def main(short_ns: float, long_ns: float) -> None:
    report, network = Report("projection"), Network()
    columns = "nonzeros", "modes", "processes", "compute, s", "communicate, s", "GB a process"
    report.table("Projection", *columns)
    for nonzeros in (10**9, 10**10):
        for (name, shape), nanoseconds in zip(SHAPES.items(), (short_ns, long_ns), strict=True):
            for processes in (16, 256, 4096):
                # The copies for the two other modes each read a mode's rows.
                rows = [rows_touched(size, 2 * nonzeros / processes) for size in shape]
                link = sum(rows) * RANK * 8 * PER_NODE / network.bandwidth
                messages = processes * PEER_SECONDS + math.log2(processes) * network.latency
                arrangement = Solver.arrange(shape, nonzeros, RANK, np.float64)
                held = [int(r + size / processes) for r, size in zip(rows, shape, strict=True)]
                memory = BASE_BYTES + fit_bytes(
                    shape, nonzeros, Solver, arrangement, processes, held
                )
                compute = nanoseconds * 1e-9 * nonzeros / processes / THREADS
                cells = (
                    f"{compute:.2g}",
                    f"{link + len(shape) * messages:.2g}",
                    f"{memory / 1e9:.2g}",
                )
                report.row(f"10^{math.log10(nonzeros):.0f}", name, processes, *cells)


if __name__ == "__main__":
    main()
