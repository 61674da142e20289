"""The feature names of the public benchmarks, in order of id."""


def _expand_fields(*measures: str) -> list[str]:
    fields = ("body", "anchor", "title", "url", "document")
    return [f"{measure}_{field}" for measure in measures for field in fields]


def _expand_statistics(*measures: str) -> list[str]:
    statistics = ("sum", "min", "max", "mean", "variance")
    return [f"{statistic}_{measure}" for measure in measures for statistic in statistics]


FEATURE_NAMES = {
    "mslr": [
        *_expand_fields("covered_terms", "covered_term_ratio", "length", "idf"),
        *_expand_fields(*_expand_statistics("tf", "normalised_tf", "tfidf")),
        *_expand_fields("boolean_model", "vector_space_model", "bm25"),
        *_expand_fields("lmir_abs", "lmir_dir", "lmir_jm"),
        *("url_slashes", "url_length", "inlinks", "outlinks", "pagerank", "siterank"),
        *("quality_score", "quality_score2", "query_url_clicks", "url_clicks", "url_dwell_time"),
    ],
    "letor4": [
        *_expand_fields("tf", "idf", "tfidf", "length", "bm25", "lmir_abs", "lmir_dir", "lmir_jm"),
        *("pagerank", "inlinks", "outlinks", "url_slashes", "url_length", "child_pages"),
    ],
}
