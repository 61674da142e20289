import json
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltr_cli.experiments.kinds import read_spec
from ltr_cli.specs.overrides import parse_axes
from ltr_cli.specs.raw_spec import RawSpec
from ltr_cli.sweeps.checksums import InputChecksums
from ltr_cli.sweeps.grid import Cell, Grid

STUDIES = sorted((Path(__file__).parents[2] / "configs" / "studies").glob("*.yaml"))


def append_to_spec(project, text):
    (project / "spec.yaml").write_text((project / "spec.yaml").read_text() + text)


def list_cells(ltr, *arguments):
    return ltr("sweep", "spec.yaml", *arguments, "--dry-run").out.split()


def test_parse_axes_splits_on_top_level_commas():
    assert parse_axes(["a=1,1e3, null", "b=[1,2],[3]", "c='x,y'", "d=known,{eta: 2}", "e=a#b"]) == {
        "a": [1, 1000.0, None],
        "b": [[1, 2], [3]],
        "c": ["x,y"],
        "d": ["known", {"eta": 2}],
        "e": ["a#b"],
    }


def test_cells_that_share_stages_are_adjacent(ltr, project):
    assert list_cells(ltr, "learners.ips.c=1,2", "clicks.eta=0,1", "seed=7", "--seeds", 2) == [
        f"clicks.eta={eta},learners.ips.c={c},seed={seed}"
        for seed in (7, 8)
        for eta in (0, 1)
        for c in (1, 2)
    ]


@pytest.mark.parametrize(
    "section", ["clicks.eta: [0, 2]", "clicks: {eta: [0, 2]}", "grid: {clicks.eta: [0, 2]}"]
)
def test_arguments_replace_sweep_section_axes(ltr, project, section):
    append_to_spec(project, f"sweep: {{{section}, seeds: 2}}")
    assert len(list_cells(ltr)) == 4
    assert list_cells(ltr, "clicks.eta=1") == ["seed=0", "seed=1"]
    assert list_cells(ltr, "--seeds", 1) == ["clicks.eta=0,seed=0", "clicks.eta=2,seed=0"]


def test_resolved_sweep_has_same_list_cells(ltr, project):
    append_to_spec(project, "sweep: {clicks.eta: [0, 2], seeds: 2}")
    expected = list_cells(ltr)
    (project / "spec.yaml").write_text(ltr("run", "spec.yaml", "--dry-run").out)
    assert list_cells(ltr) == expected
    assert "sweep" not in ltr("run", "spec.yaml", "sweep=null", "--dry-run").out
    assert "SweepOptions" in json.loads(ltr("schema").out)["$defs"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["clicks.etta=0,1"], "Did you mean 'eta'"),
        (["clicks.eta=1,-1"], "with clicks.eta=-1"),
        (["clicks.eta=1,1.0"], "a value twice"),
        (["clicks.eta=0,5", "clicks.eta=2"], "given twice"),
        (["clicks.eta=1,"], "empty value"),
        (["clicks.eta"], "key.path=a,b"),
        (["seed=1,2", "--seeds", "2"], "Give one of them"),
        (["dataset.fold=2", "--folds", "2"], "Give one of them"),
        (["sweep={seeds: 2, seed: [4, 5]}"], "Give one of them"),
        (["sweep.seeds=0"], "sweep.seeds"),
        (["sweep=3"], "expected keys and values"),
        ([f"k{key}=0,1,2,3,4,5,6,7,8,9" for key in range(30)], "the limit is 50,000"),
        (["--out", "data.txt"], "is not a sweep"),
        (["--out", "."], "is not a sweep"),
    ],
)
def test_invalid_arguments_are_refused_before_writing(ltr, project, arguments, message):
    assert message in ltr("sweep", "spec.yaml", *arguments, status=2).err
    assert sorted(path.name for path in project.iterdir()) == ["data.txt", "spec.yaml"]


@given(st.lists(st.text(max_size=200), min_size=2, max_size=5, unique=True))
def test_cell_names_are_distinct_and_path_safe(values):
    spec = read_spec({"dataset": {"name": "synthetic"}})
    names = [Cell({"name": value}, spec).name for value in [*values, "a/b", "A/B", "../x"]]
    assert len({name.lower() for name in names}) == len(names)
    assert all("/" not in name and name[0] != "." and len(name) < 120 for name in names)


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_study_accepts_dataset_override(study):
    grid = Grid.from_spec(
        RawSpec.read(study), parse_axes(["dataset={path: 'my data'}"]), seed_count=1, fold_count=2
    )
    assert {(str(c.spec.dataset.path), c.spec.dataset.fold) for c in grid.build_cells()} == {
        ("my data", 1),
        ("my data", 2),
    }


@pytest.mark.parametrize("file", ["data.txt", "data.txt.query", "curve.json", "mine/losses.py"])
def test_cell_inputs_detect_changed_file(project, file):
    (project / "mine").mkdir()
    for name in ("data.txt.query", "curve.json", "mine/__init__.py", "mine/losses.py"):
        (project / name).write_text("raise SystemExit")
    learner = "learners.ips={model: linear, loss: 'mine.losses:loss', propensity: curve.json}"
    spec = read_spec("spec.yaml", [learner])
    (project / file).write_text("0" * 100_000)
    checksums = InputChecksums()
    expected = checksums.compute_cell_inputs(spec)
    (project / file).write_text("0" * 100_000)
    assert InputChecksums(dict(checksums.file_checksums)).compute_cell_inputs(spec) == expected
    (project / file).write_text("1" * 100_001)
    assert InputChecksums(dict(checksums.file_checksums)).compute_cell_inputs(spec) != expected


@pytest.mark.parametrize(
    "statement",
    [
        "from helper import SIGN",
        "def loss():\n    import helper as alias",
        "import importlib\nimportlib.import_module('helper')",
    ],
)
def test_cell_inputs_follow_plugin_imports(project, statement):
    (project / "plugin.py").write_text(f"import json, numpy, yaml\n{statement}")
    (project / "helper.py").write_text("import plugin, constants.signs")
    (project / "constants").mkdir()
    (project / "constants/signs.py").write_text("SIGN = 1")
    spec = read_spec("spec.yaml", ["learners.ips={model: linear, loss: 'plugin:loss'}"])
    digests = InputChecksums().compute_cell_inputs(spec)["code"]
    assert digests.keys() == {"ltr_cli", "plugin", "helper", "constants", "yaml"}
    assert digests["yaml"] == version("pyyaml")
    (project / "unrelated.py").write_text("SIGN = 1")
    assert InputChecksums().compute_cell_inputs(spec)["code"] == digests
    (project / "constants/signs.py").write_text("SIGN = -1")
    assert InputChecksums().compute_cell_inputs(spec)["code"] != digests


def build_specs(*arguments):
    grid = Grid.from_spec(RawSpec.read(Path("spec.yaml")), parse_axes(arguments))
    return [cell.spec for cell in grid.build_cells()]


def test_dropped_learner_is_not_restored_by_its_axis(project):
    append_to_spec(project, "  other: {method: ranksvm}\nsweep: {learners.ips.c: [1, 2]}")
    assert [list(spec.learners) for spec in build_specs("learners.ips=null")] == [["other"]]
    specs = build_specs("learners.ips=null,{method: ranksvm}")
    assert sorted(len(spec.learners) for spec in specs) == [1, 1, 2, 2]


def test_override_applies_inside_swept_section(project):
    specs = build_specs("clicks={eta: 1},{eta: 2}", "clicks.top_k=3")
    assert [(spec.clicks.eta, spec.clicks.top_k) for spec in specs] == [(1, 3), (2, 3)]


def test_sweep_keeps_foreign_manifest(ltr, project):
    (project / "sweep.json").write_text(content := '{"method": "bayes"}')
    assert "is not a sweep" in ltr("sweep", "spec.yaml", "--out", ".", status=2).err
    assert (project / "sweep.json").read_text() == content
