"""The public benchmarks: where to get each, on what terms, and which files belong to it."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Benchmark:
    title: str
    source: str
    terms: str
    feature_count: int | None = None
    """The highest feature id, if it is checked. Sparse files may lack the last few."""
    query_count: int | None = None
    """Over all splits, where it distinguishes benchmarks with equal features."""
    include_pattern: str = ""
    """Matches this benchmark's paths, where one download contains several datasets."""
    exclude_pattern: str = "(?!)"
    """Matches the paths of another dataset, or of another version of this one."""
    feature_names: str | None = None
    """A key of `FEATURE_NAMES`."""
    has_validation: bool = True
    has_clicks: bool = False
    """Whether the training data is a real click log, and only the test data has grades."""


BAIDU_ULTR = "baidu-ultr"
_YAHOO = (
    "https://webscope.sandbox.yahoo.com (dataset C14)",
    "on application; non-commercial research",
)
_MSLR = ("https://www.microsoft.com/en-us/research/project/mslr/", "Microsoft's research licence")
_ISTELLA = ("http://quickrank.isti.cnr.it/istella-dataset/", "Istella's licence; non-commercial")
_LETOR = (
    "https://www.microsoft.com/en-us/research/project/letor-learning-rank-information-retrieval/",
    "Microsoft's research licence",
)
_LETOR4_SETTINGS = {
    "": "supervised",
    "-semi": "semi-supervised",
    "-list": "listwise",
    "-agg": "rank aggregation",
}
_LETOR3_RAW = "feature[_-](null|min)"

BENCHMARKS = {
    "yahoo": Benchmark(
        "Yahoo Learning to Rank Challenge, set 1", *_YAHOO, 700, 29_921, exclude_pattern=r"set2\."
    ),
    "yahoo2": Benchmark(
        "Yahoo Learning to Rank Challenge, set 2", *_YAHOO, 700, 6_330, include_pattern=r"set2\."
    ),
    "mslr-web10k": Benchmark(
        "MSLR-WEB10K", *_MSLR, 136, 10_000, exclude_pattern="web30k", feature_names="mslr"
    ),
    "mslr-web30k": Benchmark(
        "MSLR-WEB30K", *_MSLR, 136, 31_531, exclude_pattern="web10k", feature_names="mslr"
    ),
    "istella": Benchmark(
        "Istella LETOR", *_ISTELLA, 220, exclude_pattern="(^|/)sample/", has_validation=False
    ),
    "istella-s": Benchmark("Istella-S LETOR", *_ISTELLA, 220, exclude_pattern="(^|/)full/"),
    **{
        f"mq{year}{suffix}": Benchmark(
            f"LETOR 4.0 MQ{year}, {setting}",
            *_LETOR,
            aggregated_list_count if suffix == "-agg" else 46,
            query_count,
            exclude_pattern=rf"(^|/)mq(?!{year}{suffix}/)200[78](-semi|-list|-agg)?/",
            feature_names=None if suffix == "-agg" else "letor4",
        )
        for year, query_count, aggregated_list_count in ((2007, 1692, 21), (2008, 784, 25))
        for suffix, setting in _LETOR4_SETTINGS.items()
    },
    "ohsumed": Benchmark(
        "LETOR 3.0 OHSUMED", *_LETOR, 45, exclude_pattern=f"{_LETOR3_RAW}|_dataset/"
    ),
    **{
        f"{task}{year}": Benchmark(
            f"LETOR 3.0 Gov, {title} {year}",
            *_LETOR,
            64,
            exclude_pattern=rf"{_LETOR3_RAW}|ohsumed|(?!{year}_{task})\d{{4}}_\w\w_dataset/",
        )
        for task, title in (
            ("td", "topic distillation"),
            ("hp", "home page finding"),
            ("np", "named page finding"),
        )
        for year in (2003, 2004)
    },
    BAIDU_ULTR: Benchmark(
        "Baidu-ULTR, in the version of Hager et al. (real clicks)",
        "https://huggingface.co/datasets/philipphager/baidu-ultr_baidu-mlm-ctr",
        "CC BY-NC 4.0",
        has_clicks=True,
    ),
    "tiangong-ultr": Benchmark(
        "Tiangong-ULTR, in ULTRA's format (real clicks)",
        "http://www.thuir.cn/data-tiangong-ultr/",
        "see the publisher's page",
        has_validation=False,
        has_clicks=True,
    ),
}


def get_data_directory() -> Path:
    return Path(os.environ.get("LTR_DATA") or "data")


def describe_missing_benchmark(name: str) -> str:
    return (
        f"{BENCHMARKS[name].title} is not in {get_benchmark_directory(name)}. Get it from "
        f"{BENCHMARKS[name].source}, then run `ltr data add {name} ARCHIVE_OR_DIRECTORY`"
    )


def get_benchmark_directory(name: str) -> Path:
    """Returns the directory of benchmark `name`, in any letter case, such as `MQ2008`."""
    matches = (path for path in sorted(get_data_directory().glob("*")) if path.name.lower() == name)
    return next(matches, get_data_directory() / name)
