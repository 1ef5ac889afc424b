"""The method registry, which the Python call, the commands and the estimators share."""

import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import make_topical_documents
from numpy.testing import assert_array_equal

import covey
from covey.cli.clustering import build_cluster_group
from covey.cluster import methods
from covey.cluster.fitting import FitResult


@dataclass(frozen=True)
class RoundRobinParameters:
    k: int = methods.define_parameter(methods.CLUSTER_COUNT)
    row_order: str = methods.define_choice(("forward", "reverse"), "Order of the rows.")


def fit_round_robin(parameters, inputs):
    rows = inputs.find_nonempty_rows(parameters.k)
    labels = np.full(inputs.vectors.row_count, -1)
    labels[rows if parameters.row_order == "forward" else rows[::-1]] = np.arange(len(rows)) % parameters.k
    return FitResult(labels, statistics={"row_count": len(rows)})


@pytest.fixture
def collection(tmp_path):
    return covey.ingest(make_topical_documents(60), tmp_path / "collection")


def test_one_entry_adds_python_call_and_command(collection, monkeypatch):
    entry = methods.Method(
        name="round-robin",
        parameters_type=RoundRobinParameters,
        fit_path=f"{__name__}:fit_round_robin",
        help="Assign the documents in rotation.",
        example="-k 3",
        is_randomized=lambda settings: False,
    )
    monkeypatch.setitem(methods.METHODS, entry.name, entry)

    run = covey.cluster(collection, "round-robin", k=3)
    assert_array_equal(run.labels, np.arange(60) % 3)
    assert (run.name, run.settings) == ("round-robin-3", {"k": 3, "row_order": "forward"})
    assert run.statistics == {"row_count": 60, "refined": False}
    assert covey.cluster(collection, "round-robin", k=3, refine=True).tightness > run.tightness
    with pytest.raises(covey.InputError, match="row_order cannot be 'up'. Choose from forward, reverse"):
        covey.cluster(collection, "round-robin", k=3, row_order="up")

    arguments = ["round-robin", str(collection.path), "-k", "4", "--row-order", "reverse", "--json"]
    result = CliRunner().invoke(build_cluster_group(), arguments, catch_exceptions=False)
    run = covey.load_run(collection, json.loads(result.stdout)["name"])
    assert_array_equal(run.labels[::-1], np.arange(60) % 4)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("buckshot", {"k": 9}),
        ("bisecting", {"k": 9}),
        ("hac", {"k": 9}),
        ("hac", {"k": 9, "refine": True}),
        ("single-pass", {"threshold": 0.3}),
        ("single-pass", {"threshold": 0.3, "order": "random"}),
    ],
)
def test_is_randomized_matches_effect_of_seed(collection, method, options):
    runs = [covey.cluster(collection, method, seed=seed, save=False, **options) for seed in range(4)]
    distinct_results = {run.labels.tobytes() for run in runs}
    assert methods.is_randomized(method, runs[0].settings) == (len(distinct_results) > 1)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("kmeans", {"k": 2}, "Choose from buckshot, hac, single-pass, bisecting"),
        ("hac", {}, "hac needs k"),
        ("bisecting", {"k": 2, "preset": "fast"}, "no option preset. Its options are k"),
        ("buckshot", {"k": 2.5}, "k cannot be 2.5"),
        ("single-pass", {"threshold": float("nan")}, "threshold cannot be nan"),
    ],
)
def test_invalid_options_are_refused(collection, method, options, message):
    with pytest.raises(covey.InputError, match=message):
        covey.cluster(collection, method, **options)


def test_registry_does_not_import_numpy():
    code = "import sys, covey.cluster.methods; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
