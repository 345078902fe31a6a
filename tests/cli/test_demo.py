import re

import numpy as np
import pytest
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.datasets import load_sample_image


def test_the_picture_is_as_close_as_scikit_learn_gets(run):
    outcome = run("demo", "-k", 16, "-o", "picture")
    assert (outcome.status, outcome.err) == (0, "")
    photograph = load_sample_image("china.jpg").astype(float)
    with Image.open("picture") as picture:
        assert picture.format == "PNG"
        drawn = np.asarray(picture.convert("RGB"))
    assert drawn.shape == photograph.shape
    assert len(np.unique(drawn.reshape(-1, 3), axis=0)) == 16
    assert ((drawn - photograph) ** 2).sum() < 1.05 * KMeans(16, random_state=0).fit(photograph.reshape(-1, 3)).inertia_

    assert "Backend: numpy" in outcome.out
    seconds, iterations, millions = map(float, re.findall(r"([\d.]+) (?:s for|iterations|million)", outcome.out))
    assert 273_280 * iterations / (millions * 1e6) == pytest.approx(seconds, rel=0.05, abs=0.001)


def test_a_bad_output_is_refused_at_once(refused):
    assert "Cannot write nowhere/picture.png" in refused("demo", "-o", "nowhere/picture.png")
