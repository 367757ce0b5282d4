"""HDF5 files, conversion, and the safety of outputs."""

import os

import h5py
import numpy as np
import pytest
import reference
from cells import cells_of

import hpctensor as ht

SUFFIXES = [".h5", ".tns", ".tns.gz"]
INDICES, VALUES = [[3, 2, 0], [0, 0, 0], [1, 2, 0]], [0.1, -2.0, 1e300]


def write_hdf5(path, attrs=(), **datasets):
    with h5py.File(path, "w") as file:
        file.attrs.update(
            {"kind": "sparse", "format_version": 1, "shape": (4, 3, 2), **dict(attrs)}
        )
        for name, data in {"indices": INDICES, "values": VALUES, **datasets}.items():
            if isinstance(data, dict):
                file.create_dataset(name, **data)
            elif data is not None:
                file[name] = data


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_shape_and_values_survive(folder, suffix):
    ht.convert(reference.sparse(INDICES, VALUES, (4, 3, 2)), folder / f"x{suffix}")
    tensor = ht.load(folder / f"x{suffix}")
    assert tensor.shape == (4, 3, 2)
    assert cells_of(tensor) == dict(zip(map(tuple, INDICES), VALUES, strict=True))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("order", "CF")
def test_dense_values_keep_their_cells(folder, once, order, suffix):
    array = np.arange(1.0, 25).reshape(2, 3, 4).copy(order)
    once(np.save, folder / "x.npy", array)
    for number, source in enumerate([array, folder / "x.npy"]):
        ht.convert(source, folder / f"{number}{suffix}")
        assert cells_of(ht.load(folder / f"{number}{suffix}")) == dict(np.ndenumerate(array))


def test_what_is_written_is_plain_hdf5(folder):
    indices, values = reference.random_cells((300, 20, 70_000), 2000)
    ht.convert(reference.sparse(indices, values, (300, 20, 70_000)), folder / "x.h5")
    model = ht.cp(folder / "x.h5", 3, max_iters=2, output=folder / "m.h5")
    order = np.lexsort(indices.T[::-1])
    with h5py.File(folder / "x.h5") as file:
        assert (file.attrs["kind"], file.attrs["format_version"]) == ("sparse", 1)
        assert np.array_equal(file["indices"], indices[order])
        assert np.array_equal(file["values"], values[order])
    with h5py.File(folder / "m.h5") as file:
        assert (file.attrs["kind"], file.attrs["seed"]) == ("cp", model.summary["seed"])
        assert (file.attrs["version"], len(file["history/fit"])) == (ht.__version__, 2)
        factors = [file[f"factors/{mode}"][:] for mode in range(3)]
        reference.assert_same_model(model, file["weights"][:], factors, 0)
    reference.assert_same_model(ht.load(folder / "m.h5"), model.weights, model.factors, 0)


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i4", "u8"])
def test_a_file_written_by_anyone(folder, once, dtype):
    attrs = {"kind": np.bytes_("sparse"), "mode_names": np.array([b"a", b"b", b"c"])}
    datasets = {"labels/2": np.array(["é".encode(), b"007"]), "indices": np.array(INDICES, dtype)}
    once(write_hdf5, folder / "x.h5", attrs, **datasets)
    tensor = ht.convert(folder / "x.h5", folder / "y.h5")
    for each in tensor, ht.load(folder / "y.h5"):
        assert (each.mode_names, list(each.labels[2])) == (("a", "b", "c"), ["é", "007"])
        assert cells_of(each)[3, 2, 0] == 0.1


def test_any_dataset_by_name(folder, once):
    once(write_hdf5, folder / "x.h5", **{"run/cube": np.arange(8).reshape(2, 2, 2)})
    assert ht.info(f"{folder}/x.h5:run/cube")["sum"] == 28


@pytest.mark.parametrize(
    ("attrs", "datasets", "message"),
    [
        ({"format_version": 2}, {}, "format version 2"),
        ({"kind": "pickle"}, {}, "kind 'pickle'"),
        ({"shape": (4, 0, 2)}, {}, "sizes 4 × 0 × 2"),
        ({"shape": (3, 3, 2)}, {}, "entry 0 has the index 3 in mode 0"),
        ({}, {"indices": [[0, 0, 0], [1, 1, 1], [0, -1, 0]]}, "entry 2 has the index -1"),
        ({}, {"indices": np.array(INDICES, float)}, "integer type"),
        ({}, {"values": [1.0]}, "should be 1 × 3"),
        ({}, {"values": None}, "no dataset values"),
        ({}, {"values": [1j, 2, 3]}, "real numbers"),
        ({}, {"labels/0": ["a"]}, "should be 4"),
        ({}, {"values": {"shape": (10**13,), "dtype": "f8"}}, "more than the file holds"),
        ({}, {"values": {"shape": (10**13,), "dtype": "f8", "chunks": True}}, "more than the file"),
    ],
)
def test_a_bad_file_is_refused(folder, once, attrs, datasets, message):
    once(write_hdf5, folder / "x.h5", attrs, **datasets)
    with pytest.raises(ht.InputError, match=message):
        ht.load(folder / "x.h5")


def test_a_truncated_file_is_refused(folder, once):
    once(write_hdf5, folder / "x.h5")
    once(os.truncate, folder / "x.h5", 2000)
    with pytest.raises(ht.InputError, match="damaged or incomplete"):
        ht.load(folder / "x.h5")


def test_an_output_is_replaced_only_on_request_and_keeps_its_permissions(folder, write, once):
    source, target = write("x.tns", "1 1 5\n"), write("y.tns", "precious")
    once(target.chmod, 0o640)
    with pytest.raises(ht.InputError, match="--overwrite"):
        ht.convert(source, target)
    assert target.read_text() == "precious"
    ht.convert(source, target, overwrite=True)
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("1 1 5\n", 0o640)
    assert sorted(path.name for path in folder.iterdir()) == ["x.tns", "y.tns"]


def test_an_input_is_never_replaced(folder, write, once):
    source = write("x.tns", "1 1 5\n")
    once((folder / "link.tns").symlink_to, source)
    ht.cp(source, 1, output=folder / "m.h5")
    for attempt in (
        lambda: ht.convert(source, folder / "link.tns", overwrite=True),
        lambda: ht.load(source).save(source, overwrite=True),
        lambda: ht.cp(source, 1, init=folder / "m.h5", output=folder / "m.h5", overwrite=True),
    ):
        with pytest.raises(ht.InputError, match="also an input"):
            attempt()


def test_a_failed_write_leaves_the_earlier_file(folder, write, world, monkeypatch):
    def full_disk(_descriptor):
        if world.process == world.size - 1:
            raise OSError(28, "full")

    target = write("y.h5", "precious")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(ht.HpctensorError, match="No space left"):
        ht.convert(np.ones((2, 2)), target, overwrite=True)
    world.sum(0)
    assert [path.read_text() for path in folder.iterdir()] == ["precious"]


def test_a_file_that_appears_during_a_fit_loses_neither(folder):
    target = folder / "m.h5"
    with pytest.raises(ht.HpctensorError, match="appeared meanwhile") as caught:
        ht.cp(np.ones((2, 2)), 1, output=target, progress=lambda _: target.write_text("precious"))
    assert target.read_text() == "precious"
    assert ht.load(str(caught.value).split()[-1]).weights == pytest.approx([2])


@pytest.mark.parametrize("last", ["é9", "long" * 500])
def test_the_labels_of_a_long_mode_stay_spread(folder, once, world, monkeypatch, last):
    monkeypatch.setattr("hpctensor.io.labels.HELD_WHOLE", 3)
    labels = [*(f"host {n}" for n in range(99)), last]
    cells = {"indices": [[99, 0], [40, 0]], "values": [3.0, 1.0]}
    once(write_hdf5, folder / "x.h5", {"shape": (100, 1)}, **cells, **{"labels/0": labels})
    once(
        write_hdf5,
        folder / "y.h5",
        {"shape": (100, 1)},
        **cells,
        **{"labels/0": [*labels[:99], "z"]},
    )
    model = ht.cp(folder / "x.h5", 1, loss="poisson", output=folder / "m.h5", gather=False)
    assert len(model.modes.labels[0].held) <= 100 / world.size + 1
    assert list(ht.load(folder / "m.h5").labels[0]) == labels
    top = ht.explain(folder / "m.h5")["components"][0]["modes"][0]["top"]
    assert [entry["label"] for entry in top] == [last, "host 40"]
    assert ht.predict(folder / "m.h5", slice={0: last}).item() == pytest.approx(3)
    with pytest.raises(ht.InputError, match="index 99 of mode 0"):
        ht.score(model, folder / "y.h5")


def test_netcdf_fill_values_and_packing(folder, once):
    def make():
        with h5py.File(folder / "x.nc", "w") as file:
            file["t"] = np.array([[1, -9999], [3, 4]], np.int16)
            file["t"].attrs.update(_FillValue=np.int16(-9999), scale_factor=0.5, add_offset=270)

    once(make)
    np.testing.assert_array_equal(
        ht.load(f"{folder}/x.nc:t").to_numpy(), [[270.5, np.nan], [271.5, 272]]
    )


def test_a_dense_file_replaced_after_loading_is_noticed(folder):
    ht.convert(np.ones((3, 3)), folder / "x.h5")
    tensor = ht.load(folder / "x.h5")
    ht.convert(np.ones((2, 2)), folder / "x.h5", overwrite=True)
    with pytest.raises(ht.InputError, match="has changed"):
        tensor.save(folder / "y.h5")
