"""The map beside scikit-learn's t-SNE, and the report's time and size on the Wikipedia articles.

The part `peer` runs t-SNE on every document, which takes minutes. It stores its result for the part `map`.
"""

import shutil

import numpy as np
from harness import (
    WORK_DIRECTORY,
    compute_reference_vectors,
    ensure_collection,
    get_data_path,
    report_result,
    run_benchmarks,
    run_covey,
    time_call,
)
from playwright.sync_api import sync_playwright
from scipy.spatial import KDTree
from scipy.stats import mode
from sklearn.decomposition import TruncatedSVD
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

import covey
from covey.describe.document_map import compute_document_map

PEER_PATH = WORK_DIRECTORY / "report-peer.npy"
REPORT_PATH = WORK_DIRECTORY / "wikipedia.html"


def open_newsgroups():
    return covey.Collection(
        ensure_collection("20newsgroups", get_data_path("labelled/20newsgroups.jsonl.xz"))
    )


def compute_vote_accuracy(collection, positions, coordinates):
    """Return the fraction of documents whose class is the commonest among their ten nearest points."""
    classes = np.unique(collection.labels, return_inverse=True)[1][positions]
    _, neighbours = KDTree(coordinates).query(coordinates, range(2, 12))
    return (mode(classes[neighbours], axis=1).mode == classes).mean()


def measure_peer():
    collection = open_newsgroups()
    vectors, positions = compute_reference_vectors(collection.counts(), return_rows=True)
    seconds, coordinates = time_call(
        lambda: TSNE(random_state=0).fit_transform(
            normalize(TruncatedSVD(100, random_state=0).fit_transform(vectors))
        )
    )
    accuracy = compute_vote_accuracy(collection, positions, coordinates)
    np.save(PEER_PATH, [seconds, accuracy])
    report_result("t-SNE of 100 LSA dimensions: vote accuracy", accuracy, note=f"{seconds:.1f} s")


def measure_map():
    if not PEER_PATH.exists():
        measure_peer()
    peer_seconds, peer_accuracy = np.load(PEER_PATH)
    collection = open_newsgroups()
    seconds, (positions, coordinates) = time_call(
        lambda: compute_document_map(collection, covey.cluster(collection, save=False)), repeats=2
    )
    accuracy = compute_vote_accuracy(collection, positions, coordinates)
    report_result(
        "map: fraction of t-SNE's accuracy", accuracy / peer_accuracy, minimum=0.9, note=f"{accuracy:.3f}"
    )
    report_result(
        "clusters and map: fraction of its time", seconds / peer_seconds, maximum=0.2, note=f"{seconds:.1f} s"
    )


def measure_command():
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    run_covey(
        "report", get_data_path("labelled/bbc.jsonl.xz"), "-o", WORK_DIRECTORY / "bbc.html"
    )  # Compiles.
    source = get_data_path("wikipedia")
    ingest_seconds, _ = run_covey("ingest", source, "-o", WORK_DIRECTORY / "report-ingest", "--force")
    shutil.rmtree(WORK_DIRECTORY / "report-ingest")
    seconds, _ = run_covey("report", source, "-o", REPORT_PATH)
    note = f"{seconds:.1f} s, {ingest_seconds:.1f} s"
    report_result(
        "report of 200,000 articles: times their ingest", seconds / ingest_seconds, maximum=4, note=note
    )


def measure_page():
    if not REPORT_PATH.exists():
        measure_command()
    report_result("page: MB", REPORT_PATH.stat().st_size / 1e6, maximum=8)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(offline=True)

        def open_page():
            page.goto(REPORT_PATH.resolve().as_uri())
            page.locator(".map-label").first.wait_for()

        report_result("page: seconds until the map is drawn", time_call(open_page)[0], maximum=2)


if __name__ == "__main__":
    run_benchmarks(measure_peer, measure_map, measure_command, measure_page)
