"""Start-up time, with a warm and with an empty compile cache."""

import os
import tempfile

from harness import (
    report_result,
    run_benchmarks,
    run_covey,
)
from ranks import ensure_wikipedia


def measure_start_up():
    report_result("covey --help: seconds", min(run_covey("--help")[0] for _ in range(5)), maximum=0.2)
    methods = (
        ("buckshot", "-k", 8),
        ("hac", "-k", 8),
        ("bisecting", "-k", 8),
        ("single-pass", "--threshold", 0.5),
    )
    for method, *options in methods:
        arguments = "cluster", method, ensure_wikipedia(1000), *options, "--name", "start", "--force"
        with tempfile.TemporaryDirectory() as cache:
            seconds = [
                run_covey(*arguments, env=os.environ | {"NUMBA_CACHE_DIR": cache})[0] for _ in range(4)
            ]
        report_result(f"cluster {method}, 1,000 documents: seconds", min(seconds[1:]), maximum=1.5)
        report_result("  with an empty compile cache", seconds[0], maximum=30)


if __name__ == "__main__":
    run_benchmarks(measure_start_up)
