from pathlib import Path

import pytest

from ltr_cli.core.errors import UserError
from ltr_cli.core.options import Options
from ltr_cli.core.outputs import OutputGuard


class FileOptions(Options):
    paths: list[Path]
    curves: dict[str, str] = {}  # noqa: RUF012


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LTR_CACHE", str(tmp_path / "cache"))


def create_file(name, text="original"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_output(guard, name, text="output"):
    with guard.write(Path(name)) as temporary_path:
        temporary_path.write_text(text)


def test_guard_replaces_only_unmodified_output_of_same_command():
    write_output(OutputGuard("a"), "out.csv", "first")
    write_output(OutputGuard("a"), "out.csv", "second")
    with pytest.raises(UserError, match="--force"):
        write_output(OutputGuard("b"), "out.csv")
    create_file("out.csv", "edited")  # The same size as "second".
    with pytest.raises(UserError, match="--force"):
        write_output(OutputGuard("a"), "out.csv")
    assert Path("out.csv").read_text() == "edited"
    write_output(OutputGuard("a", force=True), "out.csv")
    assert Path("out.csv").read_text() == "output"


@pytest.mark.parametrize(
    "name",
    [
        *["t.csv", "logs/../t.csv", "symbolic.csv", "hard.csv", "t.csv.query"],
        *["logs/1.csv", "data/train.txt", "curve.json"],
    ],
)
def test_force_never_replaces_input(name):
    for input_name in ["t.csv", "t.csv.query", "logs/1.csv", "data/train.txt", "curve.json"]:
        create_file(input_name)
    Path("symbolic.csv").symlink_to("t.csv")
    Path("hard.csv").hardlink_to("t.csv")
    options = FileOptions(paths=["t.csv", "logs/*.csv", "data"], curves={"a": "curve.json"})
    with pytest.raises(UserError, match="input"):
        write_output(OutputGuard("a", [options], force=True), name)
    assert Path(name).read_text() == "original"


def test_earlier_output_is_protected_once_it_is_an_input():
    write_output(OutputGuard("a"), "log.csv")
    with pytest.raises(UserError, match="input"):
        write_output(OutputGuard("a", [Path("log.csv")]), "log.csv")


def test_force_never_replaces_file_of_finished_run():
    for name in ["metrics.json", "per_query.npz", "models/0.npz"]:
        create_file(f"run/{name}")
    Path("link").symlink_to("run/models")
    for name in ["run/metrics.json", "run/models/0.npz", "link/0.npz"]:
        with pytest.raises(UserError, match="finished run"):
            write_output(OutputGuard("a", force=True), name)
    for text in ["first", "second"]:
        write_output(OutputGuard("a", [Path("run")]), "run/added.onnx", text)
    assert Path("run/added.onnx").read_text() == "second"


def test_guard_rejects_two_outputs_with_one_path():
    with pytest.raises(UserError, match="same file"):
        OutputGuard("a").validate(Path("a.json"), None, Path("b/../a.json"))
