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
    gathered = model.world.gather(candidates)
    return [
        [
            {
                "index": index,
                "label": model.modes.label(mode, index),
                "value": value,
                "share": float(abs(value) / norms[component]) ** power,
            }
            for index, value in sorted(
                (pair for each in gathered for pair in each[component]), key=lambda p: -abs(p[1])
            )[:top]
        ]
        for component in range(model.rank)
    ]
