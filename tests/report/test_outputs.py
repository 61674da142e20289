import csv
import json
import re
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import ltr_cli
from ltr_cli.report.charts import MetricCharts
from ltr_cli.report.comparison import compare_runs

NAMES = ["<script>", "50%_&", "=1+1", "[red]a|b", r"$\x$", "_é\x1b[2J"]


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def special_names(store_run):
    """Runs and learners with names that contain the metacharacters of each format."""
    rng = np.random.default_rng(0)
    for number, name in enumerate(NAMES[:3]):
        values = {learner: rng.uniform(size=9) for learner in NAMES}
        store_run(f"runs/[{number}] *", values, f"name={name}")


def test_tables_escape_names(ltr, special_names):
    def format_table(table_format):
        return ltr("compare", "runs", "--format", table_format).out

    for text in (format_table("terminal"), ltr("list").out, ltr("show", "runs/[0] *").out):
        assert all(name in text for name in NAMES[:5]) and "\x1b" not in text
    assert [row["ranker"] for row in json.loads(format_table("json"))["rows"]] == NAMES * 3
    lines = list(csv.DictReader(format_table("csv").splitlines()))
    assert {line["name"] for line in lines} == {"<script>", "50%_&", "'=1+1"}
    assert min(float(line["difference"] or 0) for line in lines) < 0
    markdown = format_table("markdown")
    assert "<script>" not in markdown and r"50%\_&amp;" in markdown
    table_lines = [line for line in markdown.splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in table_lines} == {8}
    latex = format_table("latex").partition("toprule")[2]
    assert r"50\%\_\&" in latex and r"\$\textbackslash{}x\$" in latex
    assert not re.search(r"(?<!\\)[%_#]|[<>]|^\[", latex, re.MULTILINE)
    assert {line.count(" & ") for line in latex.splitlines() if line.endswith(r"\\")} == {6}


def test_report_escapes_names(ltr, special_names, tmp_path):
    ltr("report", "runs", "--out", "page.html")
    page = ParsedPage(tmp_path / "page.html")
    assert "script" not in {tag for tag, _ in page.tags}
    assert set(NAMES[:5]) <= set(page.texts)
    (image,) = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    svg_root = ElementTree.fromstring(b64decode(image.partition(",")[2]))
    assert not [element for element in svg_root.iter() if element.tag.endswith("script")]


def test_show_per_query_prints_csv(ltr, store_sweep):
    values = {"=a": [0.25, np.nan, 1 / 3]}
    store_sweep("sweep", [({"seed": seed}, values, {}) for seed in (0, 1)])
    lines = ltr("show", "sweep", "--per-query").out.splitlines()
    assert lines[:3] == ["seed,ranker,query,ndcg@10", "0,'=a,data0,0.25", "0,'=a,data1,"]
    assert float(lines[-1].split(",")[-1]) == 1 / 3
    assert len(ltr("show", "sweep/seed=1", "--per-query").out.splitlines()) == 4


def test_key_charts_have_one_panel_per_other_setting(store_sweep, tmp_path):
    cells = [
        (
            {"clicks.eta": eta, "learners.a.c": c},
            {"initial": [0.1, 0.3], "a": [eta / 10, eta / 10 + c / 50]},
            {},
        )
        for eta in (2, 1)
        for c in (10, 1)
    ]
    store_sweep("sweep", cells)
    comparison = compare_runs([tmp_path / "sweep"])
    charts = MetricCharts("ndcg@10", comparison.estimates["ndcg@10"])
    (by_eta,) = charts.iterate_key_charts("clicks.eta")
    assert [series.label for series in by_eta.series] == ["initial", "a (c=10)", "a (c=1)"]
    assert (by_eta.series[1].x, by_eta.series[1].y) == ([1, 2], pytest.approx([0.2, 0.3]))
    by_c, _ = charts.iterate_key_charts("learners.a.c")
    assert by_c.title == "clicks.eta=2"
    floor, learner = by_c.series
    assert floor.y + learner.y == pytest.approx([0.2, 0.2, 0.21, 0.3])
    assert learner.low[0] < 0.21 < learner.high[0]


def test_report_is_self_contained_and_has_every_plot(ltr, tmp_path):
    spec = {
        "dataset": {"name": "synthetic", "queries": 60, "features": 8},
        "clicks": {"sessions": 5000},
        "skyline": None,
        "learners": {"trees": {"method": "lambdamart", "rounds": 3, "propensity": "estimated"}},
    }
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    ltr("run", "spec.yaml", "--out", "run")
    ltr("report", "run")
    page = ParsedPage(tmp_path / "run/report.html")
    links = [
        value
        for _, attributes in page.tags
        for key, value in attributes.items()
        if key in ("src", "href")
    ]
    plots = ["ndcg_10", "click-rate", "propensities", "learning-click_dcg", "precision-recall"]
    assert len(links) == len(plots) and all(link.startswith("data:") for link in links)
    assert {"spec: synthetic", "What trees learned", "importance"} <= set(page.texts)
    for plot in plots:
        assert (tmp_path / f"run/report-files/{plot}.pdf").read_bytes().startswith(b"%PDF")
        assert (tmp_path / f"run/report-files/{plot}.png").read_bytes().startswith(b"\x89PNG")
    assert "must end in .html" in ltr("report", "run", "--out", "spec.yaml", status=2).err


def test_oracle_rankers_are_marked_in_every_table_and_chart(ltr, store_sweep, tmp_path):
    values = {"initial": [0.1, 0.2], "told": [0.5, 0.7], "blind": [0.4, 0.5], "skyline": [0.8, 1]}
    store_sweep("sweep", [({"clicks.eta": eta}, values, {"oracles": ["told"]}) for eta in (1, 2)])
    for arguments in [("compare", "sweep"), ("show", "sweep/clicks.eta=1"), ("paper", "sweep")]:
        output = ltr(*arguments).out
        assert set(re.findall(r"(\w+) †", output)) == {"told", "skyline"}
        assert "simulator's truth" in output
    assert r"told$^{\dagger}$" in ltr("compare", "sweep", "--format", "latex").out
    rows = csv.DictReader(ltr("compare", "sweep", "--format", "csv").out.splitlines())
    assert [row["simulator_truth"] for row in rows] == ["False", "True"] * 4
    estimates = compare_runs([tmp_path / "sweep"]).estimates["ndcg@10"]
    (chart,) = MetricCharts("ndcg@10", estimates).iterate_key_charts("clicks.eta")
    assert [series.label for series in chart.series] == ["initial", "told †", "blind", "skyline †"]


def test_report_replaces_only_its_unmodified_output(ltr, store_run, tmp_path):
    store_run("run", {"a": [0.1, 0.2]})
    ltr("report", "run")
    ltr("report", "run")
    page = (tmp_path / "run/report.html").read_bytes()
    (table_path := tmp_path / "run/report-files/table.tex").write_text("edited")
    assert "--force" in ltr("report", "run", status=2).err
    assert table_path.read_text() == "edited"
    ltr("report", "run", "--force")
    assert "tabular" in table_path.read_text()
    (tmp_path / "index.html").write_text("mine")
    assert "--force" in ltr("report", "run", "--out", "index.html", status=2).err
    assert (tmp_path / "run/report.html").read_bytes() == page


def test_frames_hold_stored_values_and_swept_keys(store_sweep, tmp_path):
    cells = [
        ({"clicks.eta": eta, "learners.a.propensity": propensity}, {"a": [eta / 4, np.nan]}, {})
        for eta, propensity in [(1, "known"), (0.5, {"curve": [1]})]
    ]
    store_sweep("sweep", cells)
    sweep = ltr_cli.Sweep(str(tmp_path / "sweep"))
    assert sweep.to_frame().columns == ["clicks.eta", "learners.a.propensity", "ranker", "ndcg@10"]
    assert sweep.to_frame().rows() == [(1, "known", "a", 0.25), (0.5, '{"curve": [1]}', "a", 0.125)]
    assert sweep.to_frame(per_query=True).select("clicks.eta", "query", "ndcg@10").rows() == [
        (1, "data0", 0.25),
        (1, "data1", None),
        (0.5, "data0", 0.125),
        (0.5, "data1", None),
    ]
    run = ltr_cli.Run(str(sweep.path / next(iter(sweep.cells))))
    assert run.to_frame().to_dicts() == [{"ranker": "a", "ndcg@10": 0.25}]
