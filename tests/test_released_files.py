"""Files of every released format version open whole. They are never rewritten."""

from pathlib import Path

import numpy as np
import pytest

import streamtd as st

VERSIONS = sorted((Path(__file__).parent / "released").iterdir())
each_version = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


@each_version
@pytest.mark.parametrize("name", ["dense.h5", "sparse.h5"])
def test_stores(folder, name):
    batches = list(st.open_store(folder / name).batches())
    for key, expected in np.load(folder / "log.npz").items():
        parts = [b[key].toarray() if hasattr(b[key], "toarray") else b[key] for b in batches]
        np.testing.assert_array_equal(np.concatenate(parts), expected)


@each_version
def test_models_of_every_dictionary(folder):
    states, expected = np.load(folder / "log.npz")["states"], np.load(folder / "predictions.npz")
    assert len(expected) >= 3
    for name in {key.removesuffix("-path") for key in expected}:
        model = st.load_model(folder / f"{name}.h5")
        np.testing.assert_allclose(model.predict(states), expected[name], atol=1e-9)
        np.testing.assert_allclose(
            model.path.point(-2).predict(states), expected[f"{name}-path"], atol=1e-9
        )
