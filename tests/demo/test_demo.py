import shlex
from subprocess import Popen

import pytest
from click.testing import CliRunner

import covey
from covey.cli import covey as command
from covey.demo import precompilation
from covey.runtime.context import ExecutionContext


def test_demo_is_repeatable_and_suggested_commands_succeed(tmp_path):
    output_directory = tmp_path / "my demo"
    result = covey.demo(output_directory)
    assert len(result.collection) > 1000 and (output_directory / "docstrings.db").exists()
    assert "in 4 levels" in result.report_path.read_text()
    assert result.evaluation["runs"]["demo"]["nmi"] > 0.4
    assert "minimiz" in result.collection.doc("scipy.optimize.minimize")["title"].lower()
    for line in result.suggestions:
        arguments = shlex.split(line)[1:]
        assert arguments[0] in command.commands
        if arguments[0] not in ("browse", "experiment"):
            assert CliRunner().invoke(command, arguments, catch_exceptions=False).exit_code == 0, line
    second_result = CliRunner().invoke(command, ["demo", "-o", str(output_directory)], catch_exceptions=False)
    assert "What to try next" in second_result.stdout and "tree" in result.collection.runs


def test_demo_refuses_unrelated_directory(tmp_path):
    (tmp_path / "docstrings").mkdir()
    with pytest.raises(covey.InputError, match="not from the demo"):
        covey.demo(tmp_path)


def test_workers_start_only_for_an_unfilled_cache(tmp_path, monkeypatch):
    workers = []

    def start_worker(*arguments, **options):
        workers.append(Popen(*arguments, **options))
        return workers[-1]

    monkeypatch.setattr(precompilation.subprocess, "Popen", start_worker)
    monkeypatch.setattr(precompilation, "get_cache_directory", lambda path: tmp_path / "marker")
    monkeypatch.setattr(precompilation, "ExecutionContext", lambda: ExecutionContext(2))
    for _ in range(2):
        with precompilation.precompile_kernels():
            assert [worker.wait(timeout=300) for worker in workers] == [0]
