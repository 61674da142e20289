"""Converts text to index terms: Unicode word boundaries, case folding, stop words and stems."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, pairwise
from unicodedata import normalize

import numpy as np
import regex  # type: ignore[import-untyped]
import Stemmer

from ltr_cli.weak_supervision.options import BM25Options
from ltr_cli.weak_supervision.sparse import Sparse, build_csr

ANALYSER_VERSION = 2
"""Stored with each index, whose queries must be analysed as its documents were."""

_MAX_CACHED_CHUNK_LENGTH = 40
# NFKC would append the trade mark signs to the preceding word, as letters.
_SEPARATORS = regex.compile("[\N{ZERO WIDTH SPACE}\N{TRADE MARK SIGN}\N{SERVICE MARK}]")
_IGNORABLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\N{ARABIC TATWEEL}]")
_WORD_BOUNDARY = regex.compile(r"\b", regex.WORD | regex.V1)  # Unicode Standard Annex 29
_WORD_CHARACTER = regex.compile(r"[\p{L}\p{N}\p{Emoji_Presentation}]")
_UNSEGMENTED_RUN = regex.compile(
    r"((?:[[\p{Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Line_Break=Complex_Context}]"
    r"&&[\p{L}\p{Nl}]]\p{M}*)+)",
    regex.V1,
)
_GRAPHEME = regex.compile(r"\X")
# Greek capitals are written without accents, and the dot of İ is part of i.
_CASE_DEPENDENT_MARKS = regex.compile(r"(?<=\p{Greek})\p{M}+|(?<=i)\N{COMBINING DOT ABOVE}")
_TURKISH_CAPITALS = str.maketrans({"I": "\N{LATIN SMALL LETTER DOTLESS I}", "İ": "i"})
_IRISH_PREFIX = regex.compile(r"^[nt](?=[AEIOUÁÉÍÓÚ])")
_ELISION = regex.compile(r"^(?:\w{1,2}|\w+(?:qu|ll))'")
_ELISION_LANGUAGES = ("catalan", "french", "italian")


@cache
def _load_stop_words(language: str) -> tuple[str, ...]:
    """Returns NLTK's list as bm25s ships it; empty for a language that has none."""
    from bm25s import stopwords

    name = "EN_PLUS" if language == "english" else language.upper()
    return tuple(getattr(stopwords, f"STOPWORDS_{name}", ()))


class _ChunkCache(dict[str, tuple[int, ...]]):
    """Maps whitespace-delimited chunks to term columns, so that each is analysed only once."""

    def __init__(self, analyse: Callable[[str], tuple[int, ...]]) -> None:
        self.analyse = analyse

    def __missing__(self, chunk: str) -> tuple[int, ...]:
        columns = self.analyse(chunk)
        if len(chunk) <= _MAX_CACHED_CHUNK_LENGTH:
            self[chunk] = columns
        return columns


class Analyser:
    def __init__(self, options: BM25Options, version: int = ANALYSER_VERSION) -> None:
        self.language, self.version = options.language, version
        self.stemmer = None if self.language == "none" else Stemmer.Stemmer(self.language, 0)
        self.stop_words = set(_load_stop_words(self.language) if options.stop_words else ())
        if version > 1:  # A single letter can be the subject, as in `vitamin D`.
            self.stop_words = {self.fold_case(word) for word in self.stop_words if len(word) > 1}

    def fold_case(self, word: str) -> str:
        if self.language == "turkish":
            word = word.translate(_TURKISH_CAPITALS)
        elif self.language == "irish":
            word = _IRISH_PREFIX.sub("", word)
        if word.isascii():
            return word.lower()
        return normalize("NFC", _CASE_DEPENDENT_MARKS.sub("", normalize("NFD", word.casefold())))

    def stem_word(self, word: str) -> str:
        return str(self.stemmer.stemWord(word)) if self.stemmer else word

    def extract_terms(self, text: str, keep_acronyms: bool = True) -> Iterator[str]:
        """Yields the terms of `text`. `keep_acronyms` keeps stop words in capitals, such as WHO."""
        if self.version == 1:
            words = re.findall(r"\w+", normalize("NFKC", text).lower())
            yield from (self.stem_word(word) for word in words if word not in self.stop_words)
            return
        if text.isascii():
            yield from self._extract_words(text, keep_acronyms)
            return
        text = normalize("NFKC", _IGNORABLE.sub("", _SEPARATORS.sub(" ", text)))
        text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        for index, run in enumerate(_UNSEGMENTED_RUN.split(text)):
            if index % 2:  # Unicode leaves words in these scripts to a dictionary: use bigrams.
                characters = _GRAPHEME.findall(run)
                yield from chain(characters, map("".join, pairwise(characters)))
            else:
                yield from self._extract_words(run, keep_acronyms)

    def _extract_words(self, text: str, keep_acronyms: bool) -> Iterator[str]:
        for segment in filter(_WORD_CHARACTER.search, _WORD_BOUNDARY.split(text)):
            word = self.fold_case(segment)
            if self.language in _ELISION_LANGUAGES:
                word = _ELISION.sub("", word)
            is_stop_word = word in self.stop_words or (
                self.language == "english" and word.partition("'")[0] in self.stop_words
            )
            if not is_stop_word or (keep_acronyms and segment.isupper()):
                yield self.stem_word(word)

    def count_terms(self, texts: Iterable[str]) -> tuple[Sparse, list[str]]:
        """Returns the counts, shaped (texts, terms), and the term of each column."""
        vocabulary: dict[str, int] = {}

        def create_cache(keep_acronyms: bool) -> _ChunkCache:
            return _ChunkCache(
                lambda chunk: tuple(
                    vocabulary.setdefault(term, len(vocabulary))
                    for term in self.extract_terms(chunk, keep_acronyms)
                )
            )

        mixed_case_cache, upper_case_cache = create_cache(True), create_cache(False)
        columns, offsets = array("i"), array("q", [0])
        for text in texts:
            chunks = text.split()
            # In a text that is all capitals, capitals do not mark acronyms.
            chunk_cache = (
                upper_case_cache if len(chunks) > 1 and text.isupper() else mixed_case_cache
            )
            columns.extend(chain.from_iterable(map(chunk_cache.__getitem__, chunks)))
            offsets.append(len(columns))
        values = np.ones(len(columns), np.float32)
        counts = build_csr(values, np.array(columns), np.array(offsets), len(vocabulary))
        counts.sum_duplicates()
        return counts, list(vocabulary)
