"""What data each loss takes, and how well a model fits under it."""

import math
from typing import Any

import numpy as np

from hpctensor.errors import InputError
from hpctensor.models.cp import CPModel
from hpctensor.tensors.coordinates import CoordinateTensor

LOSSES = ("gaussian", "poisson")


def check_model(model: CPModel, loss: str) -> None:
    """Collective."""
    if loss == "poisson" and not model.is_nonnegative():
        raise InputError(f"{model.origin} has negative entries, which the Poisson loss cannot take")


def check_data(tensor: CoordinateTensor, loss: str) -> None:
    """Collective."""
    tensor.refuse(np.isnan, "Unknown cells (--missing nan) cannot be fitted yet: give it a value")
    tensor.refuse(np.isinf, "Give it a finite value")
    least, most = tensor.extremes()
    if loss == "poisson" and least < 0:
        tensor.refuse(
            lambda values: values < 0,
            "The Poisson loss takes no negative values: use --loss gaussian",
        )
    if least == most == 0:
        raise InputError(f"{tensor.origin} is all zeros, so there is nothing to fit")


def least_squares(data: float, overlap: float, model: float, unit: float) -> dict[str, float]:
    """Fit and ½‖X − M‖² from ‖X‖², ⟨X, M⟩ and ‖M‖², all in units of `unit`²."""
    residual = max(float(data - 2 * overlap + model), 0.0)
    return {"fit": 1 - math.sqrt(residual / data), "objective": residual / 2 * unit * unit}


def quality(model: CPModel, tensor: CoordinateTensor, loss: str) -> dict[str, Any]:
    """The fit and the loss's objective over all cells, visiting only the nonzeros. Collective."""
    unit, world, modes = tensor.unit(), tensor.world, range(len(model.shape))
    sums = np.zeros(5)
    for piece, means in model.evaluator(tensor.indices)():
        values = tensor.values[piece]
        scaled = values / unit
        sums[:2] += scaled @ scaled, scaled @ means / unit
        if loss == "poisson":
            if not values.all():
                means, values = means[values > 0], values[values > 0]
            with np.errstate(divide="ignore"):
                sums[2:] += values @ np.log(means), values @ np.log(values), values.sum()
    squared_norm, overlap, x_log_m, x_log_x, count = world.sum(sums).tolist()
    weights = model.weights / unit
    gram = np.prod([model.gram(mode) for mode in modes], axis=0)
    result = least_squares(squared_norm, overlap, weights @ gram @ weights, unit)
    if loss == "poisson":
        result["objective"] = float(model.sizes(1).sum()) - x_log_m
        result["deviance"] = max(2 * (result["objective"] + x_log_x - count), 0.0)
    return result
