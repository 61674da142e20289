import subprocess
import sys

import pytest

from ltr_cli.evaluation.convention import PRESETS, Convention
from ltr_cli.evaluation.names import expand_metric_names, parse_metric
from ltr_cli.evaluation.options import EvaluationOptions


@pytest.mark.parametrize("convention", [*PRESETS, {"name": "trec_eval", "threshold": None}])
def test_serialised_options_round_trip(convention):
    options = EvaluationOptions(metrics="ndcg@1,3", convention=convention)
    assert EvaluationOptions.model_validate(options.model_dump(mode="json")) == options


def test_mapping_overrides_preset_keys():
    convention = EvaluationOptions(convention={"name": "trec_eval", "empty": "skip"}).convention
    assert (convention.gain, convention.empty) == ("linear", "skip")
    assert convention.describe() == "trec_eval (empty=skip)"
    assert Convention().describe() == "default"


@pytest.mark.parametrize(
    ("raw_options", "message"),
    [
        ({"metrics": ["ndgc@10"]}, "Did you mean 'ndcg'"),
        ({"metrics": ["ndcg@0"]}, "whole number"),
        ({"metrics": ["ndcg@2.5"]}, "whole number"),
        ({"metrics": ["ndcg@k"]}, "whole number"),
        ({"metrics": ["ndcg@" + "9" * 30]}, "whole number"),
        ({"metrics": ["bpref@5"]}, "no cut-off"),
        ({"metrics": ["iprec@5"]}, "recall level"),
        ({"metrics": ["num_rel"]}, "not a mean"),
        ({"metrics": [""]}, "unknown metric"),
        ({"metrics": []}, "at least 1"),
        ({"convention": "trec-eval"}, "Did you mean 'trec_eval'"),
        ({"convention": {"gains": "linear"}}, "Did you mean 'gain'"),
    ],
)
def test_invalid_options_raise_descriptive_errors(raw_options, message):
    with pytest.raises(ValueError, match=message):
        EvaluationOptions.model_validate(raw_options)


@pytest.mark.parametrize(
    "names",
    [
        "ndcg@10 nDCG@10 ndcg_cut_10 ndcg_cut.10",
        "precision@5 P@5 P_5 P.5",
        "mrr RR recip_rank",
        "f2 set_F.4 set_F_4.0",
        "f1 F set_F",
        "iprec@0.1 iprec_at_recall_0.10 iprec_at_recall.0.1",
    ],
)
def test_metric_aliases_parse_identically(names):
    name, *aliases = names.split()
    assert all(parse_metric(alias) == parse_metric(name) for alias in aliases)


def test_lists_and_families_are_expanded():
    assert expand_metric_names(["P.5,10", "map,ndcg@1,3", "map"]) == [
        "P.5",
        "P.10",
        "map",
        "ndcg@1",
        "ndcg@3",
    ]
    assert len(expand_metric_names(["iprec"])) == 11


def test_option_validation_avoids_heavy_imports():
    code = (
        "import sys; from ltr_cli.evaluation.options import EvaluationOptions as E;"
        "E(metrics=['err@3']); assert not {'numba', 'polars', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
