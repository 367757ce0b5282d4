def cells_of(tensor):
    """All of a distributed tensor's nonzeros, as a dict from cell to value. Collective."""
    listed = tensor.coordinates()
    indices, values = (listed.world.concatenate(a) for a in (listed.indices, listed.values))
    cells = dict(zip(map(tuple, indices.tolist()), values.tolist(), strict=True))
    assert len(cells) == len(values)
    return cells
