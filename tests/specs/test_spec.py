import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltr_cli.experiments.kinds import read_spec
from ltr_cli.specs.yaml_io import dump_yaml, parse_yaml

CONFIGS = sorted((Path(__file__).parents[2] / "configs").rglob("*.yaml"))
MISSING_DATA = "dataset: {train: absent.txt}\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("clicks:\n  model: pbm\n  etta: 2", ["line 4", "clicks", "Did you mean 'eta'"]),
        ("clicks: {model: pmb}", ["line 2", "clicks.model", "'pbm'"]),
        ("clicks: {relevance: gradd}", ["Did you mean 'graded'"]),
        ("seed: 1\nseed: 2", ["line 3", "given twice"]),
        ("leaners: {}", ["line 2", "Did you mean 'learners'"]),
        ("learners:\n  a:\n    method: lamdamart", ["line 4", "Did you mean 'lambdamart'"]),
        ("learners: {a: {method: ranksvm, leaves: 3}}", ["`leaves` does not apply"]),
        ("learners: {a: {method: ranksvm, tune: {cc: [1]}}}", ["Did you mean 'c'"]),
        ("learners: {a: {method: ranksvm, tune: {c: [1, -1]}}}", ["greater than 0", "-1"]),
        ("learners: {a: {estimator: ips}}", ["add `clicks`"]),
        ("learners: {a: ranknet}", ["learners.a", "keys and values"]),
        ("clicks: {}\nlearners: {a: {estimator: dla, loss: hinge}}", ["`loss` does not apply"]),
        ("clicks: {}\nlearners: {a: {propensity: estimate}}", ["Did you mean 'estimated'"]),
        ("clicks: {}\nlearners: {skyline: {}}", ["'skyline'", "Rename"]),
        ("clicks: {model: cascade}\nlearners: {a: {estimator: cascade_ips}}", ["undefined"]),
        ("clicks: {sessions: 0}", ["clicks.sessions", "not 0"]),
        ("clicks: {eta: nan}", ["clicks.eta", "finite"]),
        ("clicks: {model: ubm, top_k: null}", ["ten ranks"]),
        ("evaluation: {metrics: [ndgc@10]}", ["ndcg"]),
        ("name: !!python/object/apply:os.getcwd []", ["line 2", "tag"]),
        ("seed: [1", ["not valid YAML"]),
        ("name: &a [*a]", ["nested"]),
        ("name: " + "[" * 5000 + "]" * 5000, ["nested"]),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_invalid_spec_is_refused_before_loading_data(ltr, text, expected):
    Path("spec.yaml").write_text(MISSING_DATA + text)
    message = ltr("run", "spec.yaml", status=2).err
    assert all(part in message for part in ["spec.yaml", *expected]), message


def test_alias_expansion_is_bounded(ltr):
    lines = ["a0: &a0 [x, x]"] + [f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]" for n in range(1, 12)]
    Path("spec.yaml").write_text("\n".join(lines))
    assert "at most" in ltr("run", "spec.yaml", status=2).err


def test_scalars_parse_as_numbers_or_text(tmp_path):
    text = "name: no\ndataset: {train: 010}\nclicks: {sessions: 1e6, noise: 1e-3}\nlearners: {on: }"
    (tmp_path / "spec.yaml").write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
    spec = read_spec(tmp_path / "spec.yaml", ["clicks.top_k=null", "evaluation.metrics=[map]"])
    assert (spec.name, spec.dataset.train, list(spec.learners)) == ("no", [Path("010")], ["on"])
    assert (spec.clicks.sessions, spec.clicks.noise, spec.clicks.top_k) == (10**6, 0.001, None)
    assert spec.evaluation.metrics == ["map"]


SCALARS = st.none() | st.booleans() | st.integers(-(10**18), 10**18) | st.text()
SCALARS |= st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from(["1e3", "<<", "NULL"])


@given(st.dictionaries(st.text(), SCALARS | st.lists(SCALARS)))
def test_yaml_round_trips(content):
    assert parse_yaml(dump_yaml(content), "text")[0] == content


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_spec_resolution_is_idempotent(ltr, path):
    Path("resolved.yaml").write_text(resolved := ltr("run", path, "--dry-run").out)
    assert ltr("run", "resolved.yaml", "--dry-run").out == resolved


def test_every_key_has_a_description(ltr):
    sections = json.loads(ltr("schema").out)["$defs"]
    keys = {(n, k): key for n, s in sections.items() for k, key in s.get("properties", {}).items()}
    assert len(keys) > 80
    assert not [name for name, key in keys.items() if not key.get("description")]


def test_validation_imports_no_heavy_library():
    script = (
        "import sys, ltr_cli.cli.app; from ltr_cli.experiments.kinds import read_spec;"
        f"[read_spec(path) for path in {list(map(str, CONFIGS))}]; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numba", "torch", "lightgbm", "polars", "scipy", "matplotlib"} & set(modules)


def test_init_copies_examples_and_keeps_edits(ltr):
    ltr("init")
    Path("configs/demo.yaml").write_text("mine")
    ltr("init")
    assert len(list(Path("configs").rglob("*.yaml"))) == len(CONFIGS)
    assert Path("configs/demo.yaml").read_text() == "mine"


SPECS_BY_KIND = {
    "ranking": "dataset: {name: synthetic}\nclicks: {}\n",
    "logged": "clicks: {log: absent.csv, features: [price]}\n",
    "personal": "dataset: {name: synthetic}\nusers: {}\n",
    "text": "dataset: {name: synthetic}\nweak_labels: {}\n",
}


def resolve_learner_names(ltr, *overrides):
    """Returns the learners of spec.yaml, after checking that its resolved spec has the same."""
    Path("resolved.yaml").write_text(ltr("run", "spec.yaml", *overrides, "--dry-run").out)
    names = list(read_spec("spec.yaml", overrides).learners)
    assert list(read_spec("resolved.yaml").learners) == names
    return names


@pytest.mark.parametrize("kind", SPECS_BY_KIND)
def test_null_drops_learner_and_empty_value_keeps_it(ltr, kind):
    learners = "learners:\n  first:\n  second: {}\n  third: null\n"
    Path("spec.yaml").write_text(SPECS_BY_KIND[kind] + learners)
    assert {"first", "second", "third"} & {*resolve_learner_names(ltr)} == {"first", "second"}
    assert "second" not in resolve_learner_names(ltr, "learners.second=null")
    assert "fourth" in resolve_learner_names(ltr, "learners={fourth: }")
    message = ltr("run", "spec.yaml", "learners.frist=null", status=2).err
    assert "Did you mean 'first'" in message


@pytest.mark.parametrize("kind", ["logged", "personal", "text"])
def test_null_drops_default_learner(ltr, kind):
    Path("spec.yaml").write_text(SPECS_BY_KIND[kind])
    first_name, *other_names = resolve_learner_names(ltr)
    assert resolve_learner_names(ltr, f"learners.{first_name}=null") == other_names


@pytest.mark.parametrize("learners", ["", "learners: {default: {}}"])
def test_dropping_last_learner_is_refused(ltr, learners):
    Path("spec.yaml").write_text(SPECS_BY_KIND["ranking"] + learners)
    assert "no learner is left" in ltr("run", "spec.yaml", "learners.default=null", status=2).err


def test_replaced_override_gives_warning(ltr):
    Path("spec.yaml").write_text(SPECS_BY_KIND["ranking"])
    output = ltr("run", "spec.yaml", "clicks.eta=3", "clicks={noise: 0}", "--dry-run")
    assert "replaces an earlier one of clicks.eta" in output.err
    assert not ltr("run", "spec.yaml", "clicks={noise: 0}", "clicks.eta=3", "--dry-run").err


def test_override_does_not_change_aliased_section():
    learner = {"method": "ranksvm", "c": 1}
    content = {"dataset": {"name": "synthetic"}, "learners": {"a": learner, "b": learner}}
    learners = read_spec(content, ["learners.a.c=5"]).learners
    assert (learners["a"].c, learners["b"].c, learner["c"]) == (5, 1, 1)
