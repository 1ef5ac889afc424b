import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import fisher_exact, mannwhitneyu

import covey
from covey.describe.cross_tabulation import CrossTabulation


def build_table(counts):
    counts = np.asarray(counts)
    groups = [str(index) for index in range(counts.shape[1])]
    return CrossTabulation(groups, csr_array(counts), counts.sum(axis=1), len(groups))


@pytest.mark.parametrize("seed", range(5))
def test_p_values_match_scipy(seed):
    counts = np.random.default_rng(seed).poisson([[5, 10, 30, 60], [60, 30, 10, 5], *[[99] * 4] * 3])
    table = build_table(counts)
    trends = table.find_trends()
    assert {cluster: trend.direction for cluster, trend in trends.items()} == {0: "rising", 1: "falling"}
    for cluster, trend in trends.items():
        inside, outside = (
            np.repeat(range(4), row) for row in (counts[cluster], counts.sum(0) - counts[cluster])
        )
        assert trend.p_value == pytest.approx(
            5 * mannwhitneyu(inside, outside, use_continuity=False).pvalue, rel=1e-9, abs=0
        )
    (entry,) = table.find_over_represented()[0]
    contingency = [[rows[:, 3].sum(), rows[:, :3].sum()] for rows in (counts[:1], counts[1:])]
    assert (entry.group, entry.documents) == ("3", counts[0, 3])
    assert entry.p_value == pytest.approx(
        20 * fisher_exact(contingency, alternative="greater").pvalue, rel=1e-9, abs=0
    )


def test_noise_is_rarely_reported():
    rng = np.random.default_rng(0)
    means = np.outer(rng.uniform(1, 30, 40), [0.02, 3, 2, 0.1, 1, 0.5])
    tables = [build_table(rng.poisson(means)) for _ in range(100)]
    assert sum(bool(table.find_trends() or table.find_over_represented()) for table in tables) <= 5


@pytest.mark.parametrize(
    "counts",
    [[[10**6, 1_020_000], [10**6, 10**6]], [[5, 50]], [[5], [9]], [[1, 0], [0, 1]], [[0, 7], [0, 3]]],
)
def test_trivial_effects_are_not_reported(counts):
    table = build_table(counts)
    assert table.find_trends() == {} and table.find_over_represented() == {}


def test_show_counts_months_lists_and_missing_values(import_clusters):
    early = [{"text": "cocoa", "date": "1987-03-02", "places": ["ghana", "uk"]}] * 30
    late = [{"text": "zinc", "date": "1987-10-19", "places": ["uk"]}] * 30
    collection, run = import_clusters([[*early, {"text": "cocoa"}], late])
    covey.ingest([{"id": "new", "text": "zinc", "date": "1988-01-01"}], collection.path, append=True)
    first, second = covey.show(collection.path, run, group_by="date:month")["clusters"]
    assert (first["groups"], second["groups"]) == ({"1987-03": 30, "(none)": 1}, {"1987-10": 30})
    assert (first["trend"]["direction"], second["trend"]["direction"]) == ("falling", "rising")
    result = covey.show(collection.path, run, group_by="PLACES")
    first, second = result["clusters"]
    assert first["groups"] == {"ghana": 30, "uk": 30, "(none)": 1} and first["trend"] is None
    assert [entry["group"] for entry in first["over_represented"]] == ["ghana"]
    assert result.to_frame()["PLACES=ghana"].tolist() == [30, 0]
