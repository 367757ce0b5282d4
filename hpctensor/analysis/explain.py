"""Each component's share of the model, and the labels that carry it."""

from typing import Any

import numpy as np

from hpctensor.models.cp import CPModel


def explain_components(model: CPModel, top: int) -> list[dict[str, Any]]:
    """A nonnegative model adds up, so its shares are of sums. Otherwise they are of squares.

    Collective.
    """
    power = 1 if model.is_nonnegative() else 2
    sizes = model.sizes(power)
    shares = (sizes / (sizes.max() or 1)) ** power
    shares /= shares.sum() or 1
    modes = [_top_labels(model, mode, top, power) for mode in range(model.modes.order)]
    return [
        {
            "component": component,
            "weight": float(model.weights[component]),
            "share": float(shares[component]),
            "modes": [
                {"mode": model.modes.name(mode), "top": tops[component]}
                for mode, tops in enumerate(modes)
            ],
        }
        for component in range(model.rank)
    ]


def _top_labels(model: CPModel, mode: int, top: int, power: int) -> list[list[dict[str, Any]]]:
    block, first = model.blocks[mode], model.spread(mode).first
    norms = model.column_norms(mode, power)
    candidates = []
    for column in block.T:
        sizes = np.abs(column)
        least = np.partition(sizes, -top)[-top] if top < len(sizes) else 0
        rows = np.flatnonzero((sizes >= least) & (sizes > 0))
        rows = rows[np.argsort(-sizes[rows], kind="stable")[:top]]
        candidates.append(list(zip((first + rows).tolist(), column[rows].tolist(), strict=True)))
    gathered, tops = model.world.gather(candidates), []
    for component, norm in enumerate(norms):
        pairs = (pair for each in gathered for pair in each[component])
        best = sorted(pairs, key=lambda pair: -abs(pair[1]))[:top]
        labels = model.modes.labels_at(mode, [index for index, _ in best])
        tops.append(
            [
                {
                    "index": i,
                    "label": label,
                    "value": value,
                    "share": float(abs(value) / norm) ** power,
                }
                for (i, value), label in zip(best, labels, strict=True)
            ]
        )
    return tops
