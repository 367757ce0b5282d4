"""Tables and the plot, in benchmarks/results."""

from collections.abc import Sequence
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


class Report:
    """Markdown, printed and saved as it grows."""

    def __init__(self, name: str) -> None:
        RESULTS.mkdir(exist_ok=True)
        self.path = RESULTS / f"{name}.md"
        self.path.write_text("")

    def say(self, text: str) -> None:
        print(text, flush=True)
        with open(self.path, "a") as file:
            file.write(text + "\n")

    def table(self, title: str, *columns: str) -> None:
        self.say(f"\n## {title}\n")
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells: object) -> None:
        self.say(f"| {' | '.join(map(str, cells))} |")


def plot(ratios: dict[str, dict[str, list[float]]], ranks: Sequence[int], path: Path) -> None:
    """A panel for each title: the speed-up on each tensor at each rank."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5 * len(ratios), 5), layout="constrained")
    panels = figure.subplots(1, len(ratios), sharey=True, squeeze=False)[0]
    height = 0.8 / len(ranks)
    for panel, (title, tensors) in zip(panels, ratios.items(), strict=True):
        for number, rank in enumerate(ranks):
            places = [row - 0.4 + (number + 0.5) * height for row in range(len(tensors))]
            lengths = [each[number] for each in tensors.values()]
            panel.barh(places, lengths, height, label=f"rank {rank}")
        panel.axvline(1, color="black", linewidth=1)
        panel.set_yticks(range(len(tensors)), list(tensors))
        panel.set(title=title, xlabel="times as fast as the fastest peer")
    panels[0].invert_yaxis()
    panels[0].legend()
    figure.savefig(path, dpi=90)
