import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ltr_cli.report.paper_builder import build_paper_table
from ltr_cli.report.plots import Palette

FLOOR = np.random.default_rng(0).uniform(0.2, 0.6, 40)
NOISE = np.tile([0.02, -0.02], 20)


@pytest.fixture
def two_datasets(store_run):
    """`ours` is best on x and between the baselines on y. Each seed adds 0.01 to every ranker."""
    gains = {"x": {"weak": 0.1, "ours": 0.2}, "y": {"weak": 0.2, "ours": 0.1}}
    for dataset, seed in [(dataset, seed) for dataset in gains for seed in range(3)]:
        floor = FLOOR + 0.01 * seed
        values = {"initial": floor, "skyline": floor + 0.3}
        values |= {"weak": floor + gains[dataset]["weak"] + NOISE, "same": floor + NOISE}
        overrides = f"seed={seed}", f"dataset.path={dataset}"
        store_run(f"runs/{dataset}{seed}", values, *overrides, "name=baselines", test=dataset)
        values = {"initial": floor, "ours": floor + gains[dataset]["ours"] - NOISE}
        names = "display_names={ours: 'Ours (η & 5%)', y: Why, weak: Weak}"
        store_run(f"runs/{dataset}{seed}-ours", values, *overrides, names, test=dataset)


def test_table_has_one_cell_per_method_and_dataset(two_datasets, tmp_path):
    table = build_paper_table([tmp_path / "runs"], baselines=["initial", "weak"])
    labels = list(map(table.format_method, table.methods))
    assert labels == ["initial", "Ours (η & 5%)", "Weak", "same", "skyline †"]
    assert [column.dataset for column in table.columns] == ["y", "x"]
    marks = [
        [(cell.better_than, cell.worse_than) for cell in map(column.cells.get, table.methods)]
        for column in table.columns
    ]
    assert marks == [
        [("", "b"), ("a", "b"), ("a", ""), ("", "b"), ("ab", "")],
        [("", "b"), ("ab", ""), ("a", ""), ("", "b"), ("ab", "")],
    ]
    cell = table.columns[1].cells[table.methods[1]]
    assert cell.estimate.mean == pytest.approx(FLOOR.mean() + 0.21)
    assert cell.seed_deviation == pytest.approx(0.01)
    assert cell.estimate.upper_bound == pytest.approx(FLOOR.mean() + 0.22)


def test_best_learner_is_bold_and_skyline_is_not(ltr, two_datasets):
    ltr("paper", "runs")
    rows = [line.split(" & ") for line in Path("paper/table.tex").read_text().splitlines()]
    bold_cells = {
        (row[0][:4], index) for row in rows for index, cell in enumerate(row) if "textbf" in cell
    }
    assert bold_cells == {("Weak", 1), ("Ours", 2)}


def test_variants_get_rows_only_if_they_share_a_column(store_run, tmp_path):
    for dataset, c_values in [("x", (1, 2)), ("y", (3,))]:
        for c in c_values:
            overrides = f"dataset.path={dataset}", f"learners.a.c={c}"
            store_run(f"runs/{c}", {"a": FLOOR + c / 10}, *overrides, test=dataset)
    for directories, expected in [("13", ["a"]), ("12", ["a (c=1)", "a (c=2)"])]:
        table = build_paper_table([tmp_path / "runs" / name for name in directories])
        assert [method.label for method in table.methods] == expected


def test_caption_names_settings_that_change_with_dataset(store_run, tmp_path):
    for eta, dataset in enumerate("xy"):
        overrides = f"dataset.path={dataset}", f"clicks.eta={eta}"
        store_run(f"runs/{dataset}", {"a": FLOOR}, *overrides, test=dataset)
    assert build_paper_table([tmp_path / "runs"]).notes == [
        "The datasets also differ in clicks.eta."
    ]


def test_column_refuses_different_test_data(ltr, store_run, tmp_path):
    for name in "ab":
        store_run(name, {name: FLOOR})
    summary_path = tmp_path / "b/metrics.json"
    summary_path.write_text(summary_path.read_text().replace('digest": "data', 'digest": "other'))
    assert "cannot share a column" in ltr("paper", "a", "b", status=2).err


@pytest.fixture
def paper_directory(ltr, store_sweep):
    names = ["initial", "50%_&#", "[x]*", r"$\x$ ^~<é>", "λ-MART"]
    cells = [
        (
            {"dataset.path": dataset, "clicks.eta": eta, "seed": seed},
            {name: FLOOR + NOISE * seed + index * eta / 50 for index, name in enumerate(names)},
            {"test": dataset, "oracles": names[-1:]},
        )
        for dataset in ("x_1", "y")
        for eta in (1, 2)
        for seed in (0, 1)
    ]
    store_sweep("sweep", cells)
    ltr("paper", "sweep", "--x-label", "Bias η", "--y-label", "Quality", "--width", 3)
    Path("paper/comparison.tex").write_text(ltr("compare", "sweep", "--format", "latex").out)
    return Path("paper")


def test_figures_are_vector_pdf_at_requested_width(paper_directory):
    figures = [path.read_bytes() for path in paper_directory.glob("*.pdf")]
    assert len(figures) == 2
    for figure in figures:
        assert re.search(rb"MediaBox \[ 0 0 216 ", figure)
        assert b"/Subtype /Image" not in figure and b"/Type3" not in figure
    assert "Quality by Bias" in (paper_directory / "figures.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_within_page_width(paper_directory):
    preview = paper_directory / "preview.tex"
    preview.write_text(preview.read_text().replace(r"\end{doc", "\\input{comparison}\n\\end{doc"))
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "preview.tex"]
    process = subprocess.run(command, cwd=paper_directory, capture_output=True, input=b"")
    assert process.returncode == 0, process.stdout
    assert b"Overfull" not in process.stdout


def test_series_are_distinguishable_without_colour():
    palette = Palette(["floor"], ["skyline"])
    styles = [palette.get_style(label) for label in ["floor", "skyline †", *"abcdefghijk"]]
    assert len({style["marker"] for style in styles}) == len(styles)
    assert len({style["linestyle"] for style in styles[:7]}) == 7
