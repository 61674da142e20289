import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import yaml

from ltr_cli import api
from ltr_cli.core.errors import UserError
from ltr_cli.evaluation.significance import interval
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.personalisation.options import METHODS

CONFIGS = Path(__file__).parents[2] / "configs"
FAST_LEARNER = {"groups": 4, "rho": 0.5, "c": 0.3}
LEARNERS = {
    "adapted": FAST_LEARNER,
    "rbf": FAST_LEARNER | {"loss": "hinge", "kernel": "rbf", "gamma": 0.5},
    **{
        name: {"c": 1, "preferences": "position"}
        for name in METHODS
        if name not in ("default", "lightgbm", "adapted")
    },
    "default": {},
    "lightgbm": {},
}


@pytest.fixture(scope="module")
def run(small_spec, tmp_path_factory):
    spec = small_spec | {"learners": LEARNERS, "trec_files": True}
    return api.run(spec, out=tmp_path_factory.mktemp("personal") / "run")


def test_run_stores_one_value_per_test_user(run, pipeline):
    assert list(run.metrics) == ["global", *LEARNERS]
    assert list(run.query_ids) == [f"u{number}" for number in range(1, 101)]
    assert run.summary["synthetic"]
    assert [chart.name for chart in run.charts] == ["adaptation", "history", "repeats", "shares"]
    histories, grades = pipeline.histories, pipeline.population.grades
    pages = range(pipeline.test_data.episodes.test_start[0], pipeline.test_data.episodes.stop[0])
    shown = [grades[histories.offsets[page] : histories.offsets[page + 1]] for page in pages]
    expected = np.mean([1 / (1 + np.argmax(page > 0)) for page in shown if page.any()])
    assert run.per_query("global", "mrr")[0] == pytest.approx(expected)
    assert run.metrics["adapted"]["map"] == pytest.approx(
        np.nanmean(run.per_query("adapted", "map"))
    )


def test_resolved_spec_reproduces_metrics(run, tmp_path):
    again = api.run(run.path / "spec.yaml", out=tmp_path / "again")
    assert (again.path / "metrics.json").read_bytes() == (run.path / "metrics.json").read_bytes()


def test_trec_files_reproduce_page_metrics(run, ltr):
    trec = run.path / "trec"
    files = "--qrels", trec / "qrels", "--run", trec / "1-adapted.run"
    output = ltr("eval", *files, "-m", "map", "--convention", "default", "-q", "--json").out
    values_by_user = defaultdict(list)
    for query, values in json.loads(output).items():
        if values["map"] is not None:
            values_by_user[query.partition("#")[0]].append(values["map"])
    actual = np.mean([np.mean(values) for values in values_by_user.values()])
    assert actual == pytest.approx(run.metrics["adapted"]["map"], abs=1e-4)


@pytest.mark.parametrize("ranker", ["adapted", "rbf", "tar_ranksvm", "ra_ranksvm"])
def test_predict_uses_user_ranker_or_global_fallback(run, ltr, pipeline, data, ranker):
    from ltr_cli.personalisation.adaptation import adapt_rankers
    from ltr_cli.personalisation.histories import build_full_episodes

    raw = data.test.documents.features[:8]
    rows = (" ".join(f"{at + 1}:{value!r}" for at, value in enumerate(row)) for row in raw.tolist())
    Path("rows.txt").write_text("".join(f"0 qid:{n % 2} {row}\n" for n, row in enumerate(rows)))

    def predict(*arguments):
        return ltr("predict", run.path, "rows.txt", "--ranker", *arguments)

    global_output, unknown_user = predict("global").out, predict(ranker, "--user", "nobody")
    assert unknown_user.out == global_output == predict(ranker).out
    assert "'nobody' is unknown" in unknown_user.err

    chosen = run.details["rankers"][ranker]["chosen"]
    options = read_spec(run.spec).learners[ranker]
    hyperparameters = next(
        s for s in options.iterate_hyperparameters() if options.get_varied_values(s) == chosen
    )
    adapted = adapt_rankers(
        pipeline.context,
        hyperparameters,
        build_full_episodes(pipeline.histories, pipeline.spec.protocol),
    )
    user = np.flatnonzero(adapted.has_data)[3]
    reduced_features = pipeline.base.ranker.normaliser.transform(raw) @ adapted.basis
    expected = adapted.compute_scores(
        np.loadtxt(global_output.split()), reduced_features, np.arange(8), np.full(8, user)
    )
    actual = np.loadtxt(predict(ranker, "--user", f"u{user + 1}").out.split())
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert not np.allclose(actual, np.loadtxt(global_output.split()))


def test_online_adaptation_gains_with_history(small_spec, tmp_path):
    spec = small_spec | {"learners": {"adapted": FAST_LEARNER}, "protocol": {"kind": "online"}}
    curve = api.run(spec, "users.count=600", out=tmp_path / "run").charts[0].series[0]
    assert np.mean(curve.y[9:]) > np.mean(curve.y[:2]) > 0


def compute_difference_interval(run, first, second):
    return interval(run.per_query(first, "ndcg@10") - run.per_query(second, "ndcg@10"))


def assert_adaptation_helps(run):
    assert compute_difference_interval(run, "adapted", "global")[1] > 0
    assert compute_difference_interval(run, "adapted", "tar_ranksvm")[1] > 0
    assert compute_difference_interval(run, "adapted", "ra_ranksvm")[0] > -0.002


REDUCED_SIZE = (
    "users.count=2400",
    "learners={adapted: {groups: 32}, tar_ranksvm: {}, ra_ranksvm: {}}",
)


def test_adaptation_helps_users_with_shared_tastes(tmp_path):
    assert_adaptation_helps(
        api.run(CONFIGS / "personalized.yaml", *REDUCED_SIZE, out=tmp_path / "run")
    )


@pytest.mark.parametrize(("config", "directory"), [("mq2008", "mq2008"), ("mslr", "mslr-sample")])
def test_adaptation_helps_on_public_features(public_data, tmp_path, config, directory):
    spec, path = CONFIGS / f"personalized_{config}.yaml", f"dataset.path={public_data / directory}"
    assert_adaptation_helps(api.run(spec, path, *REDUCED_SIZE, out=tmp_path / "run"))


@pytest.mark.parametrize("tastes", ["independent", "global"])
def test_adaptation_is_not_worse_without_shared_tastes(tmp_path, tastes):
    changes = f"users.tastes={tastes}", "users.count=2400", "learners={adapted: {groups: 32}}"
    run = api.run(CONFIGS / "personalized.yaml", *changes, out=tmp_path / "run")
    assert compute_difference_interval(run, "adapted", "global")[1] > -0.002


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("personalized*.yaml")), ids=lambda p: p.stem)
def test_examples_resolve_to_themselves(config):
    resolved = read_spec(config).to_resolved_dict()
    assert read_spec(yaml.safe_load(yaml.safe_dump(resolved))).to_resolved_dict() == resolved


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("learners={global: {}}", "'global' is reserved"),
        ("learners={a: {method: ra_rank}}", "Did you mean 'ra_ranksvm'"),
        ("learners={tar_ranksvm: {groups: 3}}", "`groups` does not apply"),
        ("learners={a: {kernel: rbf}}", "loss: hinge"),
        ("learners={a: {grouping: svc}}", "Did you mean 'svd'"),
        ("learners={a: {c: []}}", "at least 1"),
        ("global_ranker={method: lambdamart}", "must be linear"),
        ("users.fewest_queries=50", "above `most_queries`"),
        ("users={count: 1e7, fewest_queries: 100}", "limit"),
    ],
)
def test_invalid_spec_fails_validation(small_spec, change, message):
    with pytest.raises(UserError, match=message):
        read_spec(small_spec, [change])
