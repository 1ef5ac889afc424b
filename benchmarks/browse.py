"""`covey browse` on Wikipedia and Reuters: the time from each first request to the last byte of its page."""

import re
import subprocess
import time
from contextlib import contextmanager
from urllib.request import HTTPCookieProcessor, build_opener

import numpy as np
from harness import COVEY_COMMAND, ensure_collection, get_data_path, report_result, run_benchmarks, time_call

import covey


@contextmanager
def start_server(collection):
    """Yield a function that times one request to a new server, and returns the response's text."""
    start_time = time.perf_counter()
    arguments = [*COVEY_COMMAND, "browse", collection.path, "--port", "0", "--no-open"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        try:
            printed_address = server.stdout.readline().strip()
            report_result("start-up, s", time.perf_counter() - start_time)
            opener = build_opener(HTTPCookieProcessor())  # A redirect drops the token, but keeps the cookie.
            opener.open(printed_address).close()
            address = printed_address.partition("?")[0]

            def time_request(label, path, max_milliseconds=200):
                seconds, page = time_call(lambda: opener.open(address + path).read().decode())
                report_result(f"{label}, ms", 1000 * seconds, maximum=max_milliseconds)
                return page

            yield time_request
        finally:
            server.terminate()


def measure_pages():
    wikipedia = covey.Collection(ensure_collection("wikipedia", get_data_path("wikipedia")))
    run = covey.cluster(wikipedia, "buckshot", k=128, preset="fast", name="browsed", force=True)
    covey.hierarchy(wikipedia, run.name, name="browsed-tree", force=True)
    covey.cluster(wikipedia, "buckshot", preset="fast", name="browsed-levels", force=True)
    order = np.random.default_rng(0).permutation(run.k)
    selected_clusters = order[: np.searchsorted(np.cumsum(run.sizes[order]), 50_000) + 1]
    selection_query = "".join(f"&tick={cluster}" for cluster in selected_clusters)
    largest_cluster = run.sizes.argmax()
    with start_server(wikipedia) as time_request:
        time_request(
            f"gather {run.sizes[selected_clusters].sum():,} and scatter into 12",
            f"gather?run=browsed{selection_query}",
            1000,
        )
        time_request("the runs", "")
        time_request("the top of four levels", "view?run=browsed-levels&level=0")
        time_request("a cluster's children at the finest", "view?run=browsed-levels&level=3&parent=0")
        time_request("a run of 128 clusters", "view?run=browsed")
        covey.cluster(wikipedia, "buckshot", k=512, preset="fast", name="browsed-later", force=True)
        time_request("a run of 512 made since start-up", "view?run=browsed-later")
        time_request("its names, fetched later", "captions.json?run=browsed-later&clusters=0-511", None)
        time_request("the largest cluster", f"documents?run=browsed&cluster={largest_cluster}")
        time_request("its 40th page", f"documents?run=browsed&cluster={largest_cluster}&page=40")
        time_request(
            "the longest document and its neighbours",
            f"document?id={wikipedia.docnos[wikipedia.distinct_term_counts.argmax()]}",
        )
        root_page = time_request("the top of a tree", "view?run=browsed-tree&node=-1")
        branch = re.search(r"node=(\d+)", root_page)[1]
        time_request("its largest branch", f"view?run=browsed-tree&node={branch}")
        time_request("a query's results, scattered", "view?q=united+states+history")
        time_request("those results by rank", "documents?q=united+states+history")
        time_request("the form that saves those 50,000", f"save?run=browsed{selection_query}")
        time_request("those 50,000 as CSV", f"selection.csv?run=browsed{selection_query}")
        time_request("the page of the map", "map?run=browsed")
        time_request("its points, fetched later", "map.json?run=browsed", None)
        time_request("scatter all 200,000 into 12", "view?k=12", None)


def measure_metadata():
    reuters = covey.Collection(ensure_collection("reuters", get_data_path("reuters21578")))
    covey.cluster(reuters, "buckshot", name="browsed", force=True)
    with start_server(reuters) as time_request:
        time_request("a run, filtered", "view?run=browsed&where=places=japan&where=date>=1987-04")
        time_request("a query's results, filtered and scattered", "view?q=oil&where=places=usa")
        time_request("the page of trends", "trends?run=browsed")
        time_request("its charts, fetched later", "charts.json?run=browsed&clusters=0-17", None)


if __name__ == "__main__":
    run_benchmarks(measure_pages, measure_metadata)
