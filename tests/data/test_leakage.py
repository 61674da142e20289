import numpy as np
import polars as pl
import pytest

from ltr_cli.core.errors import UserError


def rename_queries(frame):
    return frame.with_columns(qid="x" + pl.col("qid"))


def number_queries(frame):
    return frame.with_columns(pl.col("qid").rank("dense"))


@pytest.mark.parametrize("suffix", ["csv", "txt"])
@pytest.mark.parametrize(
    "edit_copy",
    [lambda rows: rows.reverse(), lambda rows: rows[:4], lambda rows: rows.with_columns(label=1)],
    ids=["reordered", "partial", "relabelled"],
)
def test_copied_query_under_another_id_is_refused(frame, load_frames, suffix, edit_copy):
    test = pl.concat([frame[120:], rename_queries(edit_copy(frame[:6]))], how="vertical_relaxed")
    with pytest.raises(UserError, match=r"leakage: train and test share 1 .*xq0"):
        load_frames(suffix, train=frame[:120], test=test)


def test_copy_with_coarse_features_is_refused(frame, load_frames):
    frame = frame.with_columns(pl.col("signal").round(1), pl.col("noise").round(1))
    with pytest.raises(UserError, match="leakage"):
        load_frames(train=frame, test=rename_queries(frame))


def test_copies_in_one_file_share_a_split(frame, load_frames):
    dataset = load_frames(path=pl.concat([frame, rename_queries(frame)]))
    for split in (dataset.train, dataset.valid, dataset.test):
        originals = {query_id.removeprefix("x") for query_id in split.query_ids}
        assert 2 * len(originals) == len(split.query_ids)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["flags", "small integers", "fixed candidates", "catalogue"])
def test_chance_repeats_are_not_leakage(load_frames, log, kind, seed):
    rng, rows = np.random.default_rng(seed), np.arange(2000)
    features = {
        "flags": rng.integers(2, size=(2000, 2)),
        "small integers": rng.integers(4, size=(2000, 3)),
        "fixed candidates": rng.random((4, 3))[rows % 4],
        "catalogue": rng.random((40, 3))[rng.random((500, 40)).argsort()[:, :4].ravel()],
    }[kind]
    frame = pl.DataFrame(features).with_columns(qid=rows // 4 + 9, label=rng.integers(2, size=2000))
    assert len(load_frames(train=frame[:1400], test=frame[1400:]).test.labels) == 600
    assert "leakage" not in log.text
    assert "copies" not in log.text


@pytest.mark.parametrize("has_doc_ids", [True, False])
def test_split_by_row_with_ordinal_ids_is_refused(frame, load_frames, has_doc_ids):
    train, test = number_queries(frame).group_by(pl.col("doc_id") < "d4", maintain_order=True)
    train, test = (rows if has_doc_ids else rows.drop("doc_id") for _, rows in (train, test))
    with pytest.raises(UserError, match=r"leakage.*query_ids: per_file"):
        load_frames(train=train, test=test)
    with pytest.raises(UserError, match="query_ids to shared"):
        load_frames(train=train, test=test, folds=3)
    assert len(load_frames(train=train, test=test, query_ids="per_file").test.labels) == 60
    merged = load_frames(train=train, test=test, folds=3, query_ids="shared")
    assert set(np.diff(merged.test.offsets)) == {6}


def test_query_level_feature_reveals_even_split_by_row(frame, load_frames):
    frame = number_queries(frame).drop("doc_id").with_columns(noise=pl.col("qid") / 7)
    with pytest.raises(UserError, match="leakage"):
        load_frames(train=frame[::2], test=frame[1::2])


@pytest.mark.parametrize("boundaries", [(60, 120), (108, 144)])
@pytest.mark.parametrize("dropped", [[], ["doc_id"]])
def test_files_that_each_number_their_queries_load(frame, load_frames, boundaries, dropped):
    start, stop = boundaries
    parts = {"train": frame[:start], "valid": frame[start:stop], "test": frame[stop:]}
    parts = {name: number_queries(rows).drop(dropped) for name, rows in parts.items()}
    assert len(load_frames("txt", **parts).test.labels) == 180 - stop
    with pytest.raises(UserError, match="leakage"):
        load_frames("txt", **parts, query_ids="shared")


@pytest.mark.parametrize(
    "values",
    [
        pl.col("label") * -2.5,
        pl.col("label") > 0,
        pl.when(pl.col("label") > 0).then("noise"),
        pl.col("label").replace_strict({0: "a", 1: "b", 2: "c"}),
    ],
)
def test_inferred_feature_that_reveals_label_is_named(frame, load_frames, caplog, values):
    load_frames(path=frame.with_columns(x7=values))
    assert "label leakage: x7" in caplog.text
    assert "signal" not in caplog.messages[-1]
    caplog.clear()
    load_frames(path=frame.with_columns(x7=values), columns={"features": ["x7"]})
    assert "leakage" not in caplog.text


@pytest.mark.parametrize("name", ["mq2008", "mq2008-agg", "mslr-sample", "lightgbm-rank"])
def test_public_datasets_load_without_warnings(public_data, load_frames, log, name):
    load_frames(path=public_data / name)
    assert all(message.startswith("Held out") for message in log.messages)
