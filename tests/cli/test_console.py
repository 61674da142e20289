"""Narrow terminals, other locales, unwritable directories, repeated options and interrupts."""

import errno
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from rich.console import Console
from typer.main import get_command

from ltr_cli.cli.app import app
from ltr_cli.core.files import write_atomically
from ltr_cli.report.terminal import render_table
from ltr_cli.runs.results import ReportTable


def test_wide_table_wraps_into_blocks():
    table = ReportTable("title", ["ranker", "first", "second", "third"], [["svm", 0.1, 0.2, 0.3]])
    console = Console(width=23)
    with console.capture() as output:
        console.print(render_table(table))
    assert [line.split() for line in output.get().splitlines()[1:]] == [
        ["ranker", "first", "second"],
        ["svm", "0.1000", "0.2000"],
        [],
        ["ranker", "third"],
        ["svm", "0.3000"],
    ]


@pytest.mark.parametrize("error_type", [OSError, RuntimeError])
def test_full_disk_error_names_directory(error_type, tmp_path):
    with (
        pytest.raises(OSError, match="disk is full") as exception_info,
        write_atomically(tmp_path / "file"),
    ):
        raise error_type(f"underlying IO error: {os.strerror(errno.ENOSPC)}")
    assert exception_info.value.filename == str(tmp_path)
    assert not list(tmp_path.iterdir())


def test_unwritable_directory_error_omits_temporary_path(ltr, tmp_path):
    ltr("init")
    (tmp_path / "runs").touch()
    assert "runs: cannot write here" in ltr("run", "configs/demo.yaml", status=2).err


def test_version_option_prints_package_version(ltr):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert ltr("--version").out == f"ltr {project['version']}\n"


def test_results_are_utf8_in_any_locale(tmp_path):
    (tmp_path / "spec.yaml").write_text("{name: café, dataset: {name: synthetic}}", "utf-8")
    program = [sys.executable, "-c", "from ltr_cli.cli.app import main; main()"]
    output = subprocess.check_output(
        [*program, "run", tmp_path / "spec.yaml", "--dry-run"],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert "name: café" in output.decode()


def iterate_commands(command, words=()):
    if not hasattr(command, "commands"):
        yield words, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iterate_commands(subcommand, (*words, name))


def test_every_single_value_option_is_refused_when_repeated(ltr):
    options = [
        (words, parameter.opts)
        for words, command in iterate_commands(get_command(app))
        for parameter in command.params
        if parameter.param_type_name == "option" and not (parameter.multiple or parameter.is_flag)
    ]
    assert (("clicks", "simulate"), ["--out"]) in options
    for words, names in options:
        assert "given 2 times" in ltr(*words, names[0], "1", names[-1], "2", status=2).err


def test_json_flag_conflicts_with_other_format(ltr):
    assert "contradicts" in ltr("compare", ".", "--json", "--format", "csv", status=2).err


INTERRUPT_SCRIPT = """
import signal, sys

class InterruptingFinder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise {error_type}

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, InterruptingFinder())
from ltr_cli.cli.app import main
main()
"""


@pytest.mark.parametrize(
    ("module", "error_type"), [("typer", "KeyboardInterrupt"), ("pydantic", "ImportError")]
)
def test_interrupt_during_import_exits_quietly(module, error_type):
    script = INTERRUPT_SCRIPT.format(module=module, error_type=error_type)
    process = subprocess.run([sys.executable, "-c", script, "schema"], capture_output=True)
    assert (process.returncode, process.stderr) == (130, b"")


def test_help_imports_no_numerical_library():
    script = "import sys, ltr_cli.cli.app; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pydantic", "polars", "scipy", "matplotlib"} & set(modules)
