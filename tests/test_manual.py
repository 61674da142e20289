"""Runs the manual: the shipped specs, and the docs' commands, specs, Python and links."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

from ltr_cli.cli.app import app
from ltr_cli.experiments.kinds import read_spec, validate_spec
from ltr_cli.runs.directory import Run
from ltr_cli.specs.raw_spec import RawSpec
from ltr_cli.specs.yaml_io import parse_yaml
from ltr_cli.sweeps.grid import Grid
from tests.click_benchmark_files import WRITERS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SPECS = sorted((ROOT / "configs").rglob("*.yaml"))
FEATURE_COUNT = 8
NO_ROUNDS = ("borda", "rrf", "pdgd", "dbgd", "mgd")
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)

# A command that names one of these is parsed, not run.
NEEDS_USER_FILES = re.compile(
    r"shop|impressions\.csv|candidates\.parquet|rows\.txt|queries\.tsv|test\.txt|qrels\.txt"
    r"|spec\.yaml|runs/letor|runs/svm|\.zip|--scheduler"
)
NEEDS_PUBLIC_DATA = re.compile(r"data/|expedia|mq2008")
# Commands that a page assumes were run.
SETUP_COMMANDS = {
    "reports.md": "ltr sweep configs/studies/noise.yaml --out runs/bias",
    "serving.md": "ltr run configs/demo.yaml --out runs/RUN",
}
PLACEHOLDER_SPECS = {
    "spec.yaml": "{dataset: {path: own}, learners: {svm: {method: ranksvm}}}",
    "shop.yaml": "clicks: {log: own.csv, features: [price]}",
}


def for_pages(select=lambda page: True):
    """Parametrises a test over the pages for which `select` finds something to check."""
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if select(page)], ids=lambda page: page.name
    )


def shrink_spec(spec):
    """Less data and less training, with the same learners."""
    dataset, learners = spec.get("dataset", {}), spec.get("learners", {"default": {}})
    if "weak_labels" in spec:
        short_training = {"rounds": 1, "steps": 2, "batch_queries": 8}
        for learner in learners.values():
            learner |= short_training
            if learner.get("objective", "softmax") != "softmax":
                learner["hidden"] = 8
            if learner.get("input") != "dense":
                learner["dimensions"] = 8
        spec["learners"] = learners
        spec["weak_labels"] |= {"count": 200, "depth": 20}
        spec["depth"] = 10
        if dataset["name"] == "synthetic":
            dataset["documents"] = 200
        return spec
    if dataset.get("name") == "synthetic" or dataset.get("stand_in"):
        dataset |= {"queries": 40, "features": FEATURE_COUNT, "documents": 12}
    if "users" in spec:
        spec["users"] |= {"count": 20, "most_queries": 8}
        spec["global_ranker"] = {"c": 0.1}
        spec["learners"] = {
            name: learner if name == "default" else learner | {"c": 1}
            for name, learner in learners.items()
        }
        return spec
    for learner in [*learners.values(), spec.get("skyline", {})]:
        if {"method", "model"} & learner.keys() and learner.get("method") not in NO_ROUNDS:
            learner["rounds"] = 2
    if "online_learning" in spec:
        spec["clicks"]["sessions"] = 500
        if "sweep" in spec:
            spec["sweep"]["clicks.sessions"] = [300, 600]
    if "sweep" in spec:  # Every named method is kept, and the two ends of a range of numbers.
        spec["skyline"] = {"method": "ranksvm"}
        del spec["sweep"]["seeds"]
        for values in spec["sweep"].values():
            if not isinstance(values[0], str):
                del values[1:-1]
    return spec


@pytest.fixture
def checkout(ltr, monkeypatch):
    """A working directory with the shipped specs, each of which is shrunk as it is read."""
    ltr("init")
    shutil.copytree(ROOT / "docs/examples", "docs/examples")
    read = RawSpec.read

    def read_shrunk_spec(path):
        raw_spec = read(path)
        return replace(raw_spec, content=shrink_spec(raw_spec.content))

    monkeypatch.setattr(RawSpec, "read", read_shrunk_spec)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("LTR_DATA", raising=False)


@pytest.fixture
def public_checkout(checkout, public_data):
    Path("data").mkdir()
    for directory in public_data.iterdir():
        Path("data", directory.name.removesuffix("-icdm2013")).symlink_to(directory)


def find_code_blocks(page, *languages):
    matches = CODE_BLOCK.findall(page.read_text(encoding="utf-8"))
    return [text for language, text in matches if language in languages]


def find_commands(page):
    lines = "".join(find_code_blocks(page, "sh", "")).replace("\\\n", "").splitlines()
    return [line.strip() for line in lines if re.match(r" *(cd \S+ && )?ltr ", line)]


def find_runnable_commands(page):
    """Returns the page's commands that need no outside file, after its set-up command."""
    return [
        line
        for line in filter(None, [SETUP_COMMANDS.get(page.name), *find_commands(page)])
        if not (NEEDS_USER_FILES.search(line) or NEEDS_PUBLIC_DATA.search(line.partition(" #")[0]))
    ]


def find_links(page):
    text = CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text)


def parse_command(line):
    """Returns the working directory and the arguments of a command."""
    words = shlex.split(re.sub(r"\[(--\w+)\]", r"\1", line), comments=True)
    end = words.index(">") if ">" in words else None
    return words[1] if words[0] == "cd" else ".", words[words.index("ltr") + 1 : end]


def find_command(words):
    command = get_command(app)
    while words and hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def run_command(line, ltr):
    """A sweep keeps one seed, and the first value of each key."""
    directory, words = parse_command(re.sub(r"(?<==)([\w.]+),\S+|--seeds \d+", r"\1", line))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        result = ltr(*words)
        if "--out" in words and "--dry-run" not in words:
            output_path = Path(words[words.index("--out") + 1])
            assert any(output_path.iterdir()) if output_path.is_dir() else output_path.read_bytes()
    if words[0] in ("run", "sweep", "compare") and "--dry-run" not in words:
        assert re.search(r"\d\.\d{4}", result.out), f"no metric in the output of: {line}"
    elif "--out" not in words and words[0] != "init":
        assert result.out, line


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_shipped_spec_runs(path, checkout, ltr, request):
    content = parse_yaml(path.read_bytes(), path.name)[0]
    assert read_spec(content).learners  # As shipped, at full size.
    if (name := content.get("dataset", {}).get("name")) in WRITERS:
        WRITERS[name](Path("data", name))
    if NEEDS_PUBLIC_DATA.search(str(content)):
        request.getfixturevalue("public_checkout")
    ltr("run", path.relative_to(ROOT), "--out", "out")
    runs = [Run(metrics_path.parent) for metrics_path in Path("out").rglob("metrics.json")]
    assert runs
    for run in runs:
        assert run.metrics.keys() >= content.get("learners", {"default": {}}).keys()
        assert np.isfinite([list(means.values()) for means in run.metrics.values()]).all()


@for_pages(find_commands)
def test_commands_parse(page, ltr):
    ltr("init")
    for name, text in PLACEHOLDER_SPECS.items():
        Path(name).write_text(text)
    for directory, words in map(parse_command, find_commands(page)):
        command, arguments = find_command(words)
        command.make_context("ltr", list(arguments))
        if words[0] in ("run", "sweep") and directory == ".":
            ltr(*words, "--dry-run")


@for_pages()
def test_mentioned_commands_and_targets_exist(page):
    text = page.read_text(encoding="utf-8")
    for mention in re.findall(r"`ltr ([^`]+)`", text):
        if mention != "--help":
            command, words = find_command(mention.split())
            options = {name for parameter in command.params for name in parameter.opts}
            assert {word for word in words if word.startswith("--")} <= options, mention
    assert [
        path for path in re.findall(r"configs/[\w/]+\.yaml", text) if not (ROOT / path).exists()
    ] == []
    makefile = (ROOT / "Makefile").read_text()
    targets = " ".join(re.findall(r"^(?:\.PHONY:|STUDIES :=)(.*)", makefile, re.MULTILINE)).split()
    assert set(re.findall(r"(?:^|`)make ([\w-]+)", text, re.MULTILINE)) <= set(targets)


@for_pages(lambda page: find_runnable_commands(page) or find_code_blocks(page, "python"))
def test_commands_and_python_run(page, checkout, ltr):
    for line in find_runnable_commands(page):
        run_command(line, ltr)
    names = {"features": np.zeros((3, FEATURE_COUNT))}
    for block in find_code_blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


def test_commands_on_public_data_run(public_checkout, ltr):
    for page in PAGES:
        for line in find_commands(page):
            if NEEDS_PUBLIC_DATA.search(line.partition(" #")[0]) and not NEEDS_USER_FILES.search(
                line
            ):
                run_command(line, ltr)


@for_pages(lambda page: find_code_blocks(page, "yaml"))
def test_documented_specs_are_valid(page):
    """A block that shows one section is completed with what its page is about."""
    for block in find_code_blocks(page, "yaml"):
        content = parse_yaml(block, page.name)[0]
        if "offline" in content:
            content = {"clicks": {"log": "own.csv", "features": ["price"]}} | content
        elif "log" not in content.get("clicks", {}):
            content = {"dataset": {"name": "synthetic"}} | content
        if page.name == "personalisation.md":
            content = {"users": {}} | content
        if "sweep" in content:
            content = {"clicks": {}} | content
        raw_spec = RawSpec(content, page.name)
        assert (
            Grid.from_spec(raw_spec, {}).build_cells()
            if "sweep" in content
            else validate_spec(raw_spec)
        )


@for_pages(find_links)
def test_links_resolve(page):
    for path, anchor in find_links(page):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]
            assert anchor in slugs, f"{path}#{anchor}"
