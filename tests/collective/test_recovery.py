"""`generate` plants a truth, and `cp` finds it."""

import h5py
import numpy as np
import pytest
import reference
from cells import cells_of
from mpi4py import MPI

import hpctensor as ht


def test_als_recovers_a_noisy_model(folder):
    files = {"output": folder / "x.h5", "truth": folder / "t.h5"}
    ht.generate((30, 25, 20), 4, noise=0.1, seed=0, **files)
    truth, data = ht.load(files["truth"]), ht.load(files["output"]).to_numpy()
    exact = reference.full(truth.weights, truth.factors)
    assert np.linalg.norm(data - exact) / np.linalg.norm(exact) == pytest.approx(0.1)
    model = ht.cp(files["output"], 4, starts=3, max_iters=60, tol=0, seed=0)
    assert reference.match_score(model.factors, truth.factors) > 0.99
    assert np.linalg.norm(ht.predict(model) - exact) / np.linalg.norm(exact) < 0.02


def poisson_problem():
    rng = np.random.default_rng(0)
    factors = [rng.uniform(0.5, 1.5, (n, 5)) * (rng.random((n, 5)) < 0.2) for n in (50, 40, 30)]
    factors = [factor / factor.sum(axis=0) for factor in factors]
    return rng.poisson(reference.full(np.full(5, 1000.0), factors)), factors


def test_mu_recovers_a_count_model():
    counts, factors = poisson_problem()
    model = ht.cp(counts, 5, loss="poisson", starts=5, seed=0, max_iters=100)
    assert reference.match_score(model.factors, factors) > 0.97
    assert (
        model.summary["objective"] <= ht.cp(counts, 5, loss="poisson", seed=0).summary["objective"]
    )


def test_mu_leaves_an_inadmissible_zero():
    counts, factors = poisson_problem()
    start = [factor + 1e-4 for factor in factors]
    row = factors[0][:, 0].argmax()
    start[0][row, 0] = 0
    model = ht.cp(counts, 5, loss="poisson", init=(np.full(5, 1000.0), start), max_iters=100)
    component = (factors[1][:, 0] @ model.factors[1]).argmax()
    assert model.factors[0][row, component] == pytest.approx(factors[0][row, 0], rel=0.1)


def test_als_does_not_stop_while_the_fit_is_taking_off():
    size = 3000
    diagonal = reference.sparse(np.tile(np.arange(size), (4, 1)).T, np.ones(size), (size,) * 4)
    assert ht.cp(diagonal, 1, seed=0).summary["fit"] > 0.9 * (1 - np.sqrt(1 - 1 / size))


def test_sparse_counts_follow_their_truth(folder):
    tensor = ht.generate((200, 150, 100), 3, nonzeros=20_000, seed=0, truth=folder / "t.h5")
    truth, described = ht.load(folder / "t.h5"), ht.info(tensor)
    assert described["nonzeros"] == 20_000
    assert truth.weights.sum() == pytest.approx(described["sum"])
    assert described["largest_slice"][0] > 5 * 20_000 / 200
    model = ht.cp(tensor, 3, loss="poisson", starts=2, seed=0, max_iters=30)
    assert reference.match_score(model.factors, truth.factors) > 0.97


@pytest.mark.parametrize("model", ["cp", "tucker"])
@pytest.mark.parametrize("nonzeros", [None, 1, 150])
def test_a_seed_plants_one_tensor_on_any_processes(model, nonzeros):
    options = {"model": model, "nonzeros": nonzeros, "noise": 0.2, "seed": 3}
    alone = cells_of(ht.generate((7, 6, 5), 2, comm=MPI.COMM_SELF, **options))
    assert len(alone) == (nonzeros or 210)
    assert cells_of(ht.generate((7, 6, 5), 2, **options)) == pytest.approx(alone, abs=1e-12)


def test_a_tucker_truth_rebuilds_its_tensor(folder):
    tensor = ht.generate((7, 6, 5), (3, 2, 4), model="tucker", truth=folder / "t.h5")
    with h5py.File(folder / "t.h5") as file:
        parts = [file[name][:] for name in ("core", "factors/0", "factors/1", "factors/2")]
    np.testing.assert_allclose(tensor.to_numpy(), np.einsum("abc,ia,jb,kc", *parts), atol=1e-12)
    assert ht.info(folder / "t.h5")["rank"] == [3, 2, 4]


def test_more_nonzeros_than_cells():
    with pytest.raises(ht.InputError, match="--nonzeros"):
        ht.generate((3, 3), 1, nonzeros=10)
