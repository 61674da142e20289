"""Writes small synthetic files in the layouts of Baidu-ULTR and of the ULTRA toolbox."""

import json

import numpy as np
import polars as pl

BAIDU_FEATURES = """bm25 bm25_title bm25_abstract tf_idf tf idf ql_jelinek_mercer_short
    ql_jelinek_mercer_long ql_dirichlet document_length title_length abstract_length""".split()  # noqa: SIM905
QUERY_COUNT, DOCUMENT_COUNT, SESSION_COUNT = 20, 6, 200


def generate_documents(rng, feature_count):
    """Returns features, (queries, documents, features), and grades that the first one sets."""
    features = rng.normal(size=(QUERY_COUNT, DOCUMENT_COUNT, feature_count)).round(3)
    return features, np.digitize(features[..., 0], [-0.5, 0, 0.5, 1])


def generate_sessions(rng, grades, positions):
    """Yields the query, the documents and the clicks of each session."""
    for session in range(SESSION_COUNT):
        query, docs = session % QUERY_COUNT, rng.permutation(DOCUMENT_COUNT)
        yield query, docs, rng.random(len(docs)) < (0.05 + 0.2 * grades[query, docs]) / positions


def write_baidu_files(directory, parts=(0, 1, 2), embedding_size=4):
    """In every part, equal values of `query_no` have the same query. Position 3 is never shown."""
    rng, positions = np.random.default_rng(0), np.array([1, 2, 4, 5, 6, 7])
    (directory / "parts").mkdir(parents=True)

    def write_table(name, rows):
        embedding = pl.concat_list([pl.col("bm25")] * embedding_size).cast(pl.List(pl.Float16))
        frame = pl.DataFrame(rows).with_columns(query_document_embedding=embedding)
        frame.write_ipc(directory / "parts" / name, compression="lz4")

    def build_row(query_no, query, doc, features):
        return {
            "query_no": query_no,
            "query_id": str(query_no % 7),
            "query_md5": f"q{query}",
            "query": [5, 8] if query_no else [3],
            "text_md5": f"t{doc}",
            "title": list(range(doc + 1)),
        } | dict(zip(BAIDU_FEATURES, features, strict=True))

    features, grades = generate_documents(rng, len(BAIDU_FEATURES))
    for part in parts:
        rows = [
            build_row(session, query, doc, features[query, doc])
            | {"url_md5": f"u{doc}", "position": position, "click": int(click)}
            | {"displayed_time": 9.0 * click, "slipoff_count_after_click": int(click)}
            for session, (query, *page) in enumerate(generate_sessions(rng, grades, positions))
            for doc, click, position in zip(*page, positions, strict=True)
        ]
        write_table(f"part-{part}_split-0.feather", rows)
    features, grades = generate_documents(rng, len(BAIDU_FEATURES))
    rows = [  # The first annotated queries also occur in the log.
        build_row(query, query + QUERY_COUNT - 8, doc, features[query, doc])
        | {"label": int(grade), "frequency_bucket": query % 10}
        for (query, doc), grade in np.ndenumerate(grades)
    ]
    write_table("validation.feather", rows)


def write_ultra_files(directory, has_clicks=True):
    """Writes train/, with clicks or grades, and valid/ and test/, with grades."""
    rng = np.random.default_rng(0)
    for split in ("train", "valid", "test"):
        features, grades = generate_documents(rng, 5)
        lists = [(query, np.arange(DOCUMENT_COUNT), row) for query, row in enumerate(grades)]
        if has_clicks and split == "train":
            lists = list(generate_sessions(rng, grades, np.arange(1, DOCUMENT_COUNT + 1)))
        lines = {
            "feature": [
                [f"{split}_{q}_{d}", *(f"{i}:{x}" for i, x in enumerate(features[q, d], 1))]
                for q, d in np.ndindex(grades.shape)
            ],
            "init_list": [[q + 1, *(q * DOCUMENT_COUNT + docs)] for q, docs, _ in lists],
            "labels": [[q + 1, *labels.astype(float)] for q, _, labels in lists],
        }
        (directory / split).mkdir(parents=True)
        for suffix, rows in lines.items():
            text = "".join(" ".join(map(str, row)) + "\n" for row in rows)
            (directory / split / f"{split}.{suffix}").write_text(text)
    (directory / "settings.json").write_text(json.dumps({"feature_size": 5, "max_label": 4}))


WRITERS = {"baidu-ultr": write_baidu_files, "tiangong-ultr": write_ultra_files}
