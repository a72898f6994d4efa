"""`save` and `load`."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import gpusketch as gs
from tests.io.saved import FOLDER, KINDS, LABELS, X, output_of
from tests.truth import assert_close


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved"


def round_trip(obj, path):
    gs.save(obj, path)
    return gs.load(str(path))


def rewrite(source, path, change):
    with np.load(source) as archive:
        arrays = dict(archive)
    contents = json.loads(arrays.pop("gpusketch").tobytes())
    change(contents, arrays)
    with path.open("wb") as file:
        np.savez(file, gpusketch=np.frombuffer(json.dumps(contents).encode(), np.uint8), **arrays)


@pytest.mark.parametrize("kind", KINDS)
def test_released_files_give_the_same_features_on_every_device(each_device, kind):
    assert_close(output_of(gs.load(FOLDER / f"{kind}.npz"), each_device.run), np.load(FOLDER / f"{kind}.output.npy"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_round_trip_changes_nothing(kind, path):
    original = KINDS[kind]()
    loaded = round_trip(original, path)
    assert type(loaded) is type(original) and ("0x" in repr(original) or repr(loaded) == repr(original))
    np.testing.assert_array_equal(output_of(loaded), output_of(original))


@pytest.mark.parametrize("kind", ["drop_in", "rbf"])
def test_a_generator_goes_on_where_it_was(kind, path):
    original = KINDS[kind]()
    np.testing.assert_array_equal(round_trip(original, path).fit_transform(X), clone(original).fit_transform(X))


def test_ridge_goes_on_learning(path):
    original = KINDS["classifier"]()
    loaded = round_trip(original, path)
    np.testing.assert_array_equal(*(model.partial_fit(X / 2, LABELS).coef_ for model in (loaded, original)))
    assert loaded.predict(X).tolist() == original.predict(X).tolist()


def test_names_and_the_output_container_are_kept(path):
    frame = pd.DataFrame(X).add_prefix("é")
    original = gs.PolynomialSketch(n_components=np.int64(8)).set_output(transform="pandas").fit(frame)
    pd.testing.assert_frame_equal(round_trip(original, path).transform(frame), original.transform(frame))


def test_a_failed_save_leaves_the_earlier_file(path):
    gs.save(gs.SRHT(4, 4, 1), path)
    with pytest.raises(NotFittedError):
        gs.save(gs.RBFSketch(), path)
    with pytest.raises(TypeError, match="got ndarray"):
        gs.save(X, path)
    with pytest.raises(TypeError, match="cannot save"):
        gs.save(gs.RBFSketch().fit(X).set_params(gamma=print), path)
    assert gs.load(path).seed == 1 and list(path.parent.iterdir()) == [path]


def test_truncated_and_flipped_files(path):
    whole = (FOLDER / "series.npz").read_bytes()
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    for content in (flipped, *(whole[:length] for length in range(2, len(whole), 97))):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated or damaged"):
            gs.load(path)


def test_foreign_files(path):
    np.savez(path, X)
    path.write_bytes(pickle.dumps(gs.SRHT(4, 4)))
    for foreign in (path, path.with_suffix(".npz")):
        with pytest.raises(ValueError, match=r"not written by gpusketch\.save"):
            gs.load(foreign)


def test_a_newer_file(path):
    rewrite(FOLDER / "srht.npz", path, lambda contents, _: contents.update(version=2))
    with pytest.raises(ValueError, match=r"format version 2.*upgrade"):
        gs.load(path)


def test_a_pickle_inside_is_not_run(path):
    rewrite(FOLDER / "srht.npz", path, lambda _, arrays: arrays.update(array_0=np.array([print], object)))
    with pytest.raises(ValueError, match="allow_pickle"):
        gs.load(path)


@pytest.mark.parametrize("kind", KINDS)
def test_every_table_is_checked(kind, path):
    with np.load(FOLDER / f"{kind}.npz") as archive:
        tables = {name: table for name, table in archive.items() if name != "gpusketch" and table.dtype.kind in "if"}
    for name, table in tables.items():
        for damaged in (table[..., 1:], np.full(table.shape, 1 << 20 if table.dtype.kind == "i" else np.nan)):
            rewrite(FOLDER / f"{kind}.npz", path, lambda _, arrays, own={name: damaged}: arrays.update(own))
            with pytest.raises(ValueError, match="is damaged"):
                gs.load(path)


@pytest.mark.parametrize("kind", ["exact", "series", "hashed_series", "plain_polynomial", "rbf"])
@pytest.mark.parametrize("change", [{"d": 700}, {"m": 5}, {"method": "os.system"}, {"d": None}])
def test_sizes_must_fit_the_tables(kind, change, path):
    rewrite(FOLDER / f"{kind}.npz", path, lambda contents, _: contents["record"]["map"].update(change))
    with pytest.raises(ValueError, match="is damaged"):
        gs.load(path)
