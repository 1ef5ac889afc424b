"""The docs' examples run, every public name is documented, and every documented name exists."""

import inspect
import os
import pickle
import pydoc
import re
import shlex
import subprocess
import sys
from functools import reduce
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from helpers import make_topical_documents, run_covey

import covey
from covey.cli import covey as cli

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
# The changelog also names what no longer exists.
MANUAL_PAGES = sorted(page for page in PAGES if page.name != "CHANGELOG.md")
PUBLIC_FUNCTION_NAMES = [name for name in covey.__all__ if name.islower()]
# Flags of other programs that the docs show.
EXTERNAL_FLAGS = {
    "--cpus-per-task",
    "--kill-on-bad-exit",
    "--mpi",
    "--nodes",
    "--ntasks-per-node",
    "--oversubscribe",
    "--pty",
}


def iter_commands(group=cli, prefix="covey"):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from iter_commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


COMMANDS = dict(iter_commands())


def list_flags(command):
    return {flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts}


def find_flags(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", text))


def run_shell_line(line):
    if line.startswith("covey "):
        result = CliRunner().invoke(cli, shlex.split(line, comments=True)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    else:
        subprocess.run(line, shell=True, check=True)


def run_examples(page):
    """Run a page's shell and Python blocks in order, except those that call make, and return their count."""
    namespace = {}
    block_count = 0
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.S):
        if language == "python":
            exec(block, namespace)
        elif "make " in block:
            continue
        else:
            for line in block.splitlines():
                run_shell_line(line)
        block_count += 1
    return block_count


def test_tutorial_and_readme_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples("docs/tutorial.md") == 11
    os.mkdir("disks")
    os.rename("covey-demo/docstrings.sgml", "disks/docstrings.sgml")
    assert run_examples("README.md") == 2
    assert covey.Collection("robust").runs and Path("robust.db").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_and_is_in_the_reference(name):
    command = COMMANDS[name]
    reference = (ROOT / "docs/commands.md").read_text()
    assert name in command.epilog and f"`{name}" in reference
    for option in command.params:
        if isinstance(option, click.Option):
            flags = option.opts + option.secondary_opts
            assert any(re.search(f"{flag}(?![\\w-])", reference) for flag in flags), flags


def test_each_public_name_is_in_the_reference():
    reference = (ROOT / "docs/python.md").read_text()
    assert [name for name in covey.__all__ if not re.search(f"`covey.{name}\\b", reference)] == []
    assert all(callable(getattr(covey, name)) for name in covey.__all__)


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=lambda page: page.name)
def test_documented_python_names_exist(page):
    for dotted_name in re.findall(r"(?<![\w/.-])covey(?:\.\w+)+", page.read_text()):
        name, *attributes = dotted_name.split(".")[1:]
        # "module:function" strings and import statements name modules, not attributes.
        if re.search(rf"{re.escape(dotted_name)}(:\w| import )", page.read_text()):
            continue
        assert name in (*covey.__all__, "__version__"), dotted_name
        reduce(getattr, attributes, getattr(covey, name))


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=lambda page: page.name)
def test_documented_flags_exist(page):
    valid_flags = EXTERNAL_FLAGS.union({"--help"}, *map(list_flags, [cli, *COMMANDS.values()]))
    assert find_flags(page.read_text()) - valid_flags == set()


@pytest.mark.parametrize("name", COMMANDS)
def test_documented_command_lines_use_flags_of_that_command(name):
    valid_flags = list_flags(COMMANDS[name]) | {"--help"}
    for page in MANUAL_PAGES:
        for arguments in re.findall(rf"{name} ([^`#\n]*)", page.read_text()):
            assert find_flags(arguments) - valid_flags == set(), page.name


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=lambda page: page.name)
def test_documented_source_files_exist(page):
    for path in re.findall(r"`([\w./]+\.(?:py|sh))[` ]", page.read_text()):
        assert any((ROOT / parent / path).exists() for parent in ("", "covey", "covey/cli")), path


@pytest.mark.parametrize("name", PUBLIC_FUNCTION_NAMES)
def test_public_function_supports_help_signature_and_pickle(name):
    function = getattr(covey, name)
    assert inspect.isfunction(function)
    assert pickle.loads(pickle.dumps(function)) is function
    help_text = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert inspect.getdoc(function).splitlines()[0] in help_text
    for parameter_name in inspect.signature(function).parameters:
        assert parameter_name in help_text


def test_links_resolve_to_pages_and_headings():
    for page in PAGES:
        for target, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            if heading:
                assert re.search(
                    f"(?im)^#+ {heading.replace('-', '.')}$", (page.parent / target).read_text()
                ), heading


def test_cli_imports_no_slow_libraries():
    code = "import sys, covey.cli; print({'numpy', 'rich', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_shell_completes_commands_and_runs(tmp_path):
    covey.cluster(covey.ingest(make_topical_documents(20), tmp_path / "c"), k=2)
    for words, expected in (
        ("covey clu", "cluster"),
        ("covey show c bu", "buckshot-2"),
        ("covey evaluate c bu", "buckshot-2"),
    ):
        completion_variables = {
            "_COVEY_COMPLETE": "bash_complete",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        assert run_covey(env=os.environ | completion_variables, cwd=tmp_path).stdout == f"plain,{expected}\n"
