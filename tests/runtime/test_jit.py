"""The compile cache, which subclasses private classes of numba. These tests fail if numba changes them."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import covey
from covey.runtime.jit import inline_function, kernel

IMPORTS = "from covey.runtime.jit import inline_function, kernel\n"
MODULES = {
    "constants": "STEP = 1\n",
    "inlined": f"{IMPORTS}from covey.constants import STEP\n@inline_function\ndef add_step(x): return x + STEP\n",
    "caller": f"{IMPORTS}from covey.inlined import (\n add_step)\n@kernel\ndef call(x): return add_step(x)\n",
    "unrelated": "VALUE = 1\n",
}


@pytest.fixture
def package(tmp_path):
    """A copy of covey's runtime, with a kernel that inlines a function from another module."""
    directory = tmp_path / "covey"
    shutil.copytree(Path(covey.__file__).parent, directory, ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in MODULES.items():
        (directory / f"{name}.py").write_text(source)
    return directory


def call_kernel(package, expression="call(10)"):
    """Return the kernel's result in a new process, and whether it was loaded from the cache."""
    code = f"from covey.caller import call; print({expression}, len(call.stats.cache_hits))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache"), "PYTHONPATH": ""}
    output = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=package.parent, env=environment)
    result, hit_count = map(int, output.split())
    return result, hit_count == 1


def test_generator_that_inlines_a_function_is_loaded_from_the_cache(package):
    source = MODULES["caller"].replace("return add_step(x)", "yield add_step(x)")
    (package / "caller.py").write_text(source)
    assert [call_kernel(package, "next(call(10))") for _ in range(2)] == [(11, False), (11, True)]


def test_cache_is_reused_until_a_transitive_import_changes(package):
    assert call_kernel(package) == (11, False)
    assert list(package.parent.glob("cache/caller-*/*.nbc"))
    (package / "unrelated.py").write_text("VALUE = 2\n")
    assert call_kernel(package) == (11, True)
    (package / "constants.py").write_text("STEP = 5\n")
    assert call_kernel(package) == (15, False)


def test_concurrent_processes_compile_a_kernel_once(package):
    with ThreadPoolExecutor(2) as executor:
        assert sorted(executor.map(call_kernel, [package] * 2)) == [(11, False), (11, True)]


def test_inlined_function_is_compiled_once_for_constants_and_variables():
    @inline_function
    def divide(dividend, divisor):
        if divisor == 0:
            raise ValueError("divisor is 0")
        return dividend // divisor

    @inline_function
    def get_item(pair, index):
        return pair[index]  # The items differ in type, so `index` must be a constant.

    @kernel
    def compute_total(value, divisor):
        return divide(value, 2) + divide(value, divisor) + get_item((0.5, value), 0)

    compute_total._cache.disable()
    assert compute_total(12, 3) == 10.5 and len(divide.signatures) == 1
    with pytest.raises(ValueError, match="divisor is 0"):
        compute_total(12, 0)


def test_new_kernel_links_a_cached_kernel_that_allocates_nothing(package):
    (package / "inlined.py").write_text(
        "from covey.runtime.jit import kernel_no_alloc\n@kernel_no_alloc\ndef add_step(x): return x + 1\n"
    )
    assert call_kernel(package) == (11, False)
    (package / "caller.py").write_text(MODULES["caller"].replace("add_step(x)", "2 * add_step(x)"))
    assert call_kernel(package) == (22, False)
    assert call_kernel(package) == (22, True)
