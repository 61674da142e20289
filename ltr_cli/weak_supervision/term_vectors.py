"""Pretrained term vectors: from the corpus itself, or from a word2vec or GloVe text file."""

from pathlib import Path

import numpy as np

from ltr_cli.core.arrays import Floats, divide_or_default
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.data.corpora.line_formats import read_text_lines
from ltr_cli.weak_supervision.analyser import Analyser
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.sparse import replace_values

MAX_LSA_DOCUMENT_COUNT = 20_000
MAX_DIMENSIONS = 4096


def compute_lsa_vectors(
    index: Index, term_count: int, dimensions: int, rng: np.random.Generator
) -> Floats:
    """Latent semantic analysis of a sample of documents. Terms outside the sample get zeros."""
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    rows = rng.permutation(len(index.doc_ids))[:MAX_LSA_DOCUMENT_COUNT]
    counts = index.counts[rows][:, :term_count]
    used_terms = np.unique(counts.indices)
    weights = normalize(index.apply_idf(replace_values(counts, np.log1p(counts.data))))
    *_, components = randomized_svd(
        weights[:, used_terms], dimensions, n_iter=3, random_state=int(rng.integers(2**32))
    )
    vectors = np.zeros((term_count, dimensions), np.float32)
    vectors[used_terms, : len(components)] = components.T
    return vectors


def _parse_vector(path: Path, line_number: int, fields: list[str], dimensions: int) -> Floats:
    try:
        values = np.array(fields, np.float64)
        if len(values) == dimensions and (np.abs(values) < 1e18).all():
            return values
    except ValueError:
        pass
    raise UserError(
        f"{path}, line {line_number}: expected a word and {dimensions} finite numbers, as in "
        "word2vec's and GloVe's text formats. Correct the line, or convert the file"
    )


def read_term_vectors(path: Path, index: Index, term_count: int) -> Floats:
    """Returns each term's mean vector over the words that stem to it; zeros if there is none."""
    analyser = Analyser(index.options)
    sums, word_counts = np.zeros((term_count, 0), np.float32), np.zeros((term_count, 1))
    for line_number, line in read_text_lines(path):
        word, *remainder = line.split(maxsplit=1)
        if not sums.size:
            fields = line.split()
            if len(fields) == 2 and all(map(str.isdecimal, fields)):
                continue  # word2vec's header
            dimensions = min(max(len(fields) - 1, 1), MAX_DIMENSIONS)
            _parse_vector(path, line_number, fields[1:], dimensions)
            sums = np.zeros((term_count, dimensions), np.float32)
        column = index.columns.get(analyser.stem_word(analyser.fold_case(word)), term_count)
        if column < term_count:
            fields = "".join(remainder).split()
            is_phrase = len(fields) > sums.shape[1] and not fields[0][-1].isdigit()
            if not is_phrase:
                sums[column] += _parse_vector(path, line_number, fields, sums.shape[1])
                word_counts[column] += 1
    if not sums.any():
        raise UserError(f"{path} has a vector for no word of the corpus. Check its language")
    log_info(f"{path} has vectors for {np.count_nonzero(word_counts):,} of {term_count:,} terms")
    return divide_or_default(sums, word_counts).astype(np.float32)
