"""Dense tensors: a planted model plus Gaussian noise, made a box at a time."""

import math

import numpy as np

from hpctensor.arrays import Array
from hpctensor.io.contents import Box, DenseSource, boxes
from hpctensor.io.modes import Modes
from hpctensor.kernels.random import normal
from hpctensor.runtime.world import World
from hpctensor.synthetic.planted import Planted


def noisy_source(world: World, truth: Planted, noise: float, seed: int) -> DenseSource:
    """The noise's norm is `noise` times the model's. Collective."""
    shape = truth.shape

    def draw(box: Box) -> Array:
        cells = np.ravel_multi_index(np.ogrid[box], shape)
        return normal((seed, "noise"), cells.ravel(), 1).reshape(cells.shape)

    if not noise:
        return DenseSource(Modes(shape), truth.box, "the planted tensor")
    mine = boxes(shape, world.process, world.size)
    drawn = world.sum(float(sum(np.square(draw(box)).sum() for _, box in mine)))
    scale = noise * truth.norm() / math.sqrt(drawn)
    return DenseSource(
        Modes(shape), lambda box: truth.box(box) + scale * draw(box), "the planted tensor"
    )
