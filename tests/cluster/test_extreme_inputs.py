"""Inputs at the limits of the floating-point range, and wider than one tile, against oracles."""

from decimal import Decimal

import numpy as np
import pytest
from helpers import make_edge_case_rows, normalize_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy

import covey
from covey.kernels.similarity import TILE_SIZE


def normalize_decimals(row):
    return (row / (row @ row).sqrt()).astype(float)


def compute_single_pass_in_decimal(X, threshold, assignment):
    """Return the labels and unit centroids. Decimal's exponent range cannot overflow on float64 input."""
    sums, centroids, labels = [], [], []
    for row in np.vectorize(Decimal)(X):
        cosines = np.reshape(centroids, (-1, len(row))) @ normalize_decimals(row)
        matches = np.flatnonzero(cosines >= threshold)
        if not len(matches):
            sums.append(0)
            centroids.append(None)
            matches = [len(sums) - 1]
        label = cosines.argmax() if assignment == "best" and len(matches) > 1 else matches[0]
        sums[label] = sums[label] + row
        centroids[label] = normalize_decimals(sums[label])
        labels.append(label)
    return np.array(labels), np.array(centroids)


EXPONENTS = {
    **{f"constant {value}": np.full(120, value) for value in (-310, -170, -42, -7, 6, 39, 160, 307)},
    "ascending": np.linspace(-300, 300, 120),
    "descending": np.linspace(30, -30, 120),
    "random": np.random.default_rng(0).uniform(-300, 300, 120),
    "random narrow": np.random.default_rng(0).uniform(-9, 9, 120),
    "blocks": np.repeat([0, 200, 0, -200], 30),
}


@pytest.mark.parametrize("assignment", ["first", "best"])
@pytest.mark.parametrize("scales", EXPONENTS)
def test_single_pass_matches_decimal_arithmetic_at_any_scale(scales, assignment):
    unit_rows = normalize_rows(make_edge_case_rows("signed", 120, 1))
    X = unit_rows * 10.0 ** EXPONENTS[scales][:, None]
    labels, centroids = compute_single_pass_in_decimal(X, 0.55, assignment)
    cosines = unit_rows @ centroids.T

    fitted = covey.SinglePass(0.55, assignment=assignment).fit(X)
    assert_array_equal(fitted.labels_, labels)
    assert_allclose(fitted.cosines_, cosines[np.arange(len(X)), labels], atol=1e-9)
    incremental = covey.SinglePass(0.55, assignment=assignment)
    assert_array_equal(
        np.concatenate([incremental.partial_fit(rows).labels_ for rows in np.split(X, 4)]), labels
    )
    for estimator in (fitted, incremental):
        assert_allclose(estimator.cluster_centers_.toarray(), centroids, atol=1e-9)
        assert_array_equal(estimator.predict(X), cosines.argmax(axis=1))


@pytest.mark.parametrize("linkage", ["average", "single", "complete"])
def test_matrix_engine_wider_than_one_tile_matches_scipy(linkage):
    X = make_edge_case_rows("signed", TILE_SIZE + 203, 2)
    expected = hierarchy.linkage(X, linkage, "cosine")
    actual = covey.HAC(linkage=linkage, engine="matrix").fit(X).linkage_matrix_
    # Cophenetic distances do not depend on the order of merges that tie in float32.
    assert_allclose(hierarchy.cophenet(actual), hierarchy.cophenet(expected), atol=2e-6)
