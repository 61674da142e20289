import io
import json
import tarfile
import zipfile
from pathlib import Path

import pytest

from ltr_cli.data.benchmarks import archives
from ltr_cli.data.load import load_dataset
from ltr_cli.data.options import DatasetOptions


def build_tar(files, compression="gz"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            data = content.encode() if isinstance(content, str) else content
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def build_zip(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def load_first_test_query(name, **options):
    return load_dataset(DatasetOptions(name=name, **options)).test.query_ids[0]


@pytest.fixture(autouse=True)
def _unset_data_directory(monkeypatch):
    monkeypatch.delenv("LTR_DATA", raising=False)


@pytest.fixture
def format_splits(format_queries):
    def format_splits(pattern, first_id, names=("train", "vali", "test")):
        return {
            pattern.format(name): format_queries([first_id + n]) for n, name in enumerate(names)
        }

    return format_splits


def test_add_extracts_nested_yahoo_archive(ltr, write_file, format_splits):
    names = ("train", "valid", "test")
    inner = build_tar(
        format_splits("set1.{}.txt", 10, names) | format_splits("set2.{}.txt", 20, names), "bz2"
    )
    archive_path = write_file(
        "dataset.tgz", build_tar({"C14/ltrc_yahoo.tar.bz2": inner, "README": "terms"})
    )
    ltr("data", "add", "yahoo", archive_path)
    ltr("data", "add", "yahoo2", archive_path)
    assert (load_first_test_query("yahoo"), load_first_test_query("yahoo2")) == ("12", "22")
    assert len(list(Path("data/yahoo").iterdir())) == 3
    assert "already there" in ltr("data", "add", "yahoo", archive_path, status=2).err


def test_add_extracts_mslr_zip(ltr, write_file, format_splits):
    files = (
        format_splits("Fold1/{}.txt", 10)
        | format_splits("Fold2/{}.txt", 20)
        | {"__MACOSX/._test.txt": "x"}
    )
    archive_path = write_file("MSLR-WEB10K.zip", build_zip(files))
    ltr("data", "add", "MSLR-WEB10K", archive_path)
    assert load_first_test_query("mslr-web10k", fold=2) == "22"
    assert "MSLR-WEB30K" in ltr("data", "add", "mslr-web30k", archive_path, status=2).err


def test_add_selects_task_and_version_from_letor3(ltr, write_file, format_splits):
    for first_id, directory in enumerate(
        ["Feature_NULL/2003_td", "QueryLevelNorm/2003_td", "QueryLevelNorm/2004_td"], 1
    ):
        for name, text in format_splits(
            f"Gov/{directory}_dataset/Fold1/{{}}.txt", 10 * first_id
        ).items():
            write_file(name, text)
    ltr("data", "add", "td2003", "Gov")
    assert load_first_test_query("td2003") == "22"


def test_add_copies_group_files(ltr, write_file):
    files = {"full/train.txt": "1 1:1\n0 1:2\n", "full/train.txt.query": "1\n1\n"}
    files |= {"full/test.txt": "1 1:3\n", "full/test.txt.query": "1\n"}
    ltr("data", "add", "istella", write_file("istella-letor.tar.gz", build_tar(files)))
    assert load_first_test_query("istella") == "1"


@pytest.mark.parametrize("pack", [build_tar, build_zip])
@pytest.mark.parametrize("pattern", ["../../{}.txt", "{root}/out/{}.txt", "..\\{}.txt"])
def test_add_writes_only_inside_the_target(ltr, write_file, format_splits, tmp_path, pack, pattern):
    archive_path = write_file(
        "download", pack(format_splits(pattern.replace("{root}", str(tmp_path)), 10))
    )
    ltr("data", "add", "istella-s", archive_path)
    written = {path.parent for path in tmp_path.rglob("*.txt")}
    assert written == {tmp_path / "data" / "istella-s"}


def test_failed_add_leaves_no_files(ltr, write_file, format_splits, monkeypatch):
    monkeypatch.setattr(archives, "BASE_EXPANSION_BYTES", 0)
    nested = b""
    for _ in range(5):
        nested = build_zip({"inner.zip": nested} if nested else {"a": "b"})
    for content, message in [
        (build_tar(format_splits("{}.txt", 10, ["train"])), "no file for valid, test"),
        (build_tar(format_splits("{}.txt", 10), "")[:1540], "Download it again"),
        (b"Rar!\x1a\x07\x00", "unpack it"),
        (build_zip({"train.txt": "0" * 1_000_000}), "200 times"),
        (nested, "nested archives"),
    ]:
        assert (
            message in ltr("data", "add", "mq2008", write_file("download", content), status=2).err
        )
        assert list(Path("data").iterdir()) == []


def test_list_reports_benchmark_states(ltr, write_file, format_splits, monkeypatch):
    monkeypatch.setenv("LTR_DATA", "store")
    for name, text in (format_splits("store/istella-s/{}.txt", 1) | {"store/yahoo/x": ""}).items():
        write_file(name, text)
    states = {
        entry["name"]: entry["state"] for entry in json.loads(ltr("data", "list", "--json").out)
    }
    assert [states[name] for name in ("istella-s", "yahoo", "mq2008")] == [
        "present",
        "incomplete",
        "absent",
    ]
    assert "non-commercial" in ltr("data", "list").out
    assert json.loads(ltr("data", "check", "istella-s", "--json").out)["queries"] == 3


def test_check_reports_statistics_and_overlap(ltr, write_file):
    write_file("[a]", "2 qid:x 1:1 2:5 3:NULL\n0.5 qid:x 1:2 2:5 3:1\n0 qid:y 1:3 2:5 3:2\n")
    write_file("b", "0 qid:y 1:1 2:5\n")
    report = json.loads(ltr("data", "check", "[a]", "b", "--json").out)
    assert report.pop("splits")["b"]["constant_features"] == [1, 2, 3]
    assert report == {
        "rows": 4,
        "queries": 3,
        "features": 3,
        "grades": {"0": 2, "0.5": 1, "2": 1},
        "unjudged_rows": 0,
        "list_lengths": {"min": 1, "median": 1, "mean": 4 / 3, "max": 2},
        "queries_without_relevant": 2,
        "missing_values": {"3": 1},
        "constant_features": [2],
        "overlap": [{"splits": ["[a]", "b"], "query_ids": ["y"]}],
    }
    assert "[a] and b share these queries: y" in ltr("data", "check", "[a]", "b").out
    assert "does not exist" in ltr("data", "check", "c", status=2).err


def test_check_matches_published_mq2008_counts(ltr, public_data):
    report = json.loads(ltr("data", "check", public_data / "mq2008", "--json").out)
    assert (report["queries"], report["queries_without_relevant"]) == (784, 220)
    assert report["overlap"] == []


def test_add_selects_normalised_version_of_ohsumed(ltr, write_file, format_splits):
    files = {}
    for number, version in enumerate(["Feature-min", "Feature-null", "QueryLevelNorm"], 1):
        files |= format_splits(f"OHSUMED/{version}/Fold1/{{}}.txt", 10 * number)
    ltr("data", "add", "ohsumed", write_file("OHSUMED.zip", build_zip(files)))
    assert load_first_test_query("ohsumed") == "32"


@pytest.mark.parametrize(
    ("name", "feature_count", "row_count", "message"),
    [
        ("yahoo", 136, 3, "shape of MSLR"),
        ("mq2008", 80, 3, "80 features, but LETOR"),
        ("istella", 30, 600, "30 features, but Istella"),
    ],
)
def test_add_refuses_data_of_another_shape(
    ltr, write_file, name, feature_count, row_count, message
):
    text = f"1 qid:1 {feature_count}:1\n" * row_count
    files = {f"Fold1/{split}.txt": text for split in ("train", "vali", "test")}
    archive_path = write_file("download.zip", build_zip(files))
    assert message in ltr("data", "add", name, archive_path, status=2).err
    assert list(Path("data").iterdir()) == []


def test_benchmark_with_query_count_of_its_sibling_is_refused(write_file):
    path = write_file("f", "".join(f"1 qid:{query} 46:{query}\n" for query in range(784)))
    assert load_dataset(DatasetOptions(name="mq2008", path=path)).name == "mq2008"
    with pytest.raises(ValueError, match=r"784 queries of LETOR 4\.0 MQ2008"):
        load_dataset(DatasetOptions(name="mq2007", path=path))


def test_check_accepts_keys_that_resolve_ambiguity(ltr, write_file):
    write_file("f.csv", "qid,doc,label,x\n1,a,1,1\n1,a,0,2\n")
    assert "dataset.duplicates" in ltr("data", "check", "f.csv", status=2).err
    report = ltr("data", "check", "f.csv", "--set", "duplicates=keep", "--json").out
    assert json.loads(report)["rows"] == 2
    assert "'drop' or" in ltr("data", "check", "f.csv", "--set", "duplicates=x", status=2).err
    assert "no folds" in ltr("data", "check", "f.csv", "--fold", 2, status=2).err
