"""A synthetic text collection, drawn from a topic model."""

from itertools import product

import numpy as np
import polars as pl

from ltr_cli.core.arrays import Ints, compute_offsets, repeat_segments
from ltr_cli.core.rng import create_rng
from ltr_cli.data.corpora.options import CollectionOptions
from ltr_cli.data.corpora.texts import TextSet

_SYLLABLES = ["".join(pair) for pair in product("bdfgklmnprtvz", "aou")]
_DOCUMENTS_PER_TOPIC = 15
_WORDS_PER_TOPIC = 60
_MAIN_FRACTION, _SIDE_FRACTION = 0.2, 0.1
_TITLE_WORD_COUNT = 5
_QUERY_COUNT = 100
_DOCUMENTS_PER_BLOCK = 10_000


def _format_word(number: int) -> str:
    quotient, remainder = divmod(number, len(_SYLLABLES))
    return (_format_word(quotient) if quotient else "") + _SYLLABLES[remainder]


def _sample_zipf(rng: np.random.Generator, value_count: int, shape: int | tuple[int, int]) -> Ints:
    """Samples k in [0, value_count) with probability roughly proportional to 1 / (k + 10)."""
    return (10 * (1 + value_count / 10) ** rng.random(shape) - 10).astype(np.int64)


def generate_synthetic_texts(options: CollectionOptions) -> tuple[TextSet, TextSet, pl.DataFrame]:
    """Returns documents, queries and judgments.

    A document mixes common words with those of a main topic and a side topic. A query is three
    words of one topic; it grades the documents with that main topic 2, and side topic 1.
    """
    rng = create_rng(options.seed, "synthetic texts")
    document_count = options.documents
    vocabulary_size = int(30 * (document_count * options.words) ** 0.5)  # Heaps' law
    vocabulary = np.array(
        [_format_word(len(_SYLLABLES) + word) for word in range(vocabulary_size)], object
    )
    topics = _sample_zipf(
        rng, vocabulary_size, (document_count // _DOCUMENTS_PER_TOPIC, _WORDS_PER_TOPIC)
    )
    main, side = rng.integers(len(topics), size=(2, document_count))

    def sample_topic_words(topic_ids: Ints) -> Ints:
        return topics[topic_ids, _sample_zipf(rng, _WORDS_PER_TOPIC, len(topic_ids))]

    documents = TextSet([f"d{row}" for row in range(document_count)], [], [])
    for rows in np.array_split(
        np.arange(document_count), 1 + document_count // _DOCUMENTS_PER_BLOCK
    ):
        offsets = compute_offsets(1 + rng.gamma(4, options.words / 4, len(rows)).astype(np.int64))
        doc_rows, uniforms = repeat_segments(rows, offsets), rng.random(offsets[-1])
        topical = sample_topic_words(
            np.where(uniforms < _MAIN_FRACTION, main[doc_rows], side[doc_rows])
        )
        common = _sample_zipf(rng, vocabulary_size, len(doc_rows))
        words = vocabulary[np.where(uniforms < _MAIN_FRACTION + _SIDE_FRACTION, topical, common)]
        for text in np.split(words, offsets[1:-1]):
            documents.titles.append(" ".join(text[:_TITLE_WORD_COUNT].tolist()))
            documents.bodies.append(" ".join(text[_TITLE_WORD_COUNT:].tolist()))

    query_topics = np.unique(main)[:_QUERY_COUNT]
    bodies = [" ".join(vocabulary[sample_topic_words(np.full(3, topic))]) for topic in query_topics]
    queries = TextSet([f"q{topic}" for topic in query_topics], [""] * len(query_topics), bodies)
    judgments = [
        (query, documents.ids[row], 2.0 if main[row] == topic else 1.0)
        for query, topic in zip(queries.ids, query_topics, strict=True)
        for row in np.flatnonzero((main == topic) | (side == topic))
    ]
    return documents, queries, pl.DataFrame(judgments, ["query", "doc", "grade"], orient="row")
