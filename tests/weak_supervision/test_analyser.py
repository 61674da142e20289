# ruff: noqa: RUF001
from dataclasses import replace
from unicodedata import normalize

import pytest

from ltr_cli.data.corpora.texts import TextSet
from ltr_cli.weak_supervision.analyser import Analyser
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.options import BM25Options


def build_index(texts, **options):
    documents = TextSet([str(row) for row in range(len(texts))], [""] * len(texts), texts)
    return Index.build(documents, BM25Options(**options))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("दिन, தமிழ் كَتَبَ", "दिन தமிழ் كَتَبَ"),
        ("Don’t e-mail 3.14 U.S.A.", "don't e mail 3.14 u.s.a"),
        ("co\N{SOFT HYPHEN}op a\N{ZERO WIDTH SPACE}b Acme™ ＡＢＣ ﬁn", "coop a b acme abc fin"),
        ("河流。iPhone12の船", "河 流 河流 iphone12 の 船 の船"),
        ("มีดี", "มี ดี มีดี"),
        (normalize("NFD", "Café 서울"), "café 서 울 서울"),
    ],
)
def test_terms_follow_unicode_word_boundaries(text, expected):
    terms = Analyser(BM25Options(language="none")).extract_terms(text)
    assert list(terms) == expected.split()


@pytest.mark.parametrize(
    ("language", "query", "relevant", "irrelevant"),
    [
        ("turkish", "ISI", "ısı", "isi"),
        ("turkish", "istanbul", "İSTANBUL'DA", "ıstanbul"),
        ("english", "istanbul", "İstanbul", "stanbul"),
        ("none", "ΟΔΟΣ", "οδός", "ωδός"),
        ("greek", "ΔΡΟΜΟΙ", "δρόμος", "δρυμός"),
        ("none", "STRASSE", "Straße", "strase"),
        ("irish", "athair", "nAthair", "nathair"),
        ("french", "avion", "l’avion", "l’auto"),
        ("catalan", "aigua", "d'aigua", "d'oli"),
        ("hindi", "दिन", "दिन", "दान"),
        ("english", "猫", "我的猫很好", "我的狗很好"),
        ("none", "上海", "我在上海工作", "我在海上工作"),
        ("none", "서울", "서울에서", "부산에서"),
        ("none", "แมว", "ฉันรักแมวมาก", "ฉันรักหมามาก"),
        ("english", "vitamin d", "Vitamin D", "Vitamin K"),
        ("english", "hepatitis A", "hepatitis a", "hepatitis b"),
        ("russian", "витамин С", "витамин С", "витамин Д"),
        ("english", "IT jobs", "jobs in IT", "jobs in HR"),
        ("english", "WHO", "the WHO report", "who wrote the report"),
        ("english", "cat", "the cat's bowl", "the dog's bowl"),
    ],
)
def test_query_ranks_matching_document_first(language, query, relevant, irrelevant):
    index = build_index([irrelevant, relevant], language=language)
    scores = index.search_documents(index.count_terms([query]), 2).toarray()[0]
    assert scores[1] > scores[0]


def test_stop_words_are_removed_unless_disabled():
    texts = ["THE WING OF IT", "We'll flap the wing"]
    assert build_index(texts).terms == ["wing", "flap"]
    assert "the" in build_index(texts, stop_words=False).terms


def test_stored_index_keeps_its_analyser_version():
    index = build_index(["vitamin d", "3 14"])
    arrays = replace(index, analyser_version=1).to_arrays()

    def get_terms(index):
        return {index.terms[term] for term in index.count_terms(["vitamin d 3.14"]).indices}

    assert get_terms(Index.from_arrays(arrays)) == {"vitamin", "3", "14"}
    assert get_terms(Index.from_arrays(index.to_arrays())) == {"vitamin", "d"}
