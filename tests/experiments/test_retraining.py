"""Runs docs/retraining.md as written."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np

import ltr_cli
from ltr_cli.export.solr import score_solr_model

DOCS = Path(__file__).parents[2] / "docs"


def test_how_to_exports_ranker_that_passes_gate(ltr):
    shutil.copytree(DOCS / "examples/retraining", ".", dirs_exist_ok=True)
    page = (DOCS / "retraining.md").read_text(encoding="utf-8")
    assert Path("shop.yaml").read_text() in page
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        match shlex.split(line):
            case ["python", script]:
                runpy.run_path(script)
            case ["ltr", *arguments]:
                ltr(*arguments)
            case words:
                assert words == ["set", "-e"]

    run = ltr_cli.Run("runs/shop")
    entries = run.read_json("offline_evaluation")["rankers"]
    assert run.details["refit"]
    assert entries["default"]["segments"]["device"].keys() == {"desktop", "mobile"}
    assert abs(entries["production"]["value"]["relative_change"]) < 0.01  # It ranked the pages.
    ltr("gate", "runs/shop", "--ranker", "production", "--against", "default", status=1)
    model = json.loads(Path("shop-model/model.json").read_bytes())
    sold_out, in_stock = score_solr_model(model, np.float32([[3, 3, 500, 0], [-3, -3, 1, 1]]))
    assert in_stock > sold_out
