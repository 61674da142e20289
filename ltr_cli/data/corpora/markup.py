"""Readers of documents and topics in TREC's SGML and in XML. Neither need be well-formed XML."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.data.corpora.line_formats import Lines, TextRecord

DOCUMENT_ELEMENTS = ("doc", "document")
TOPIC_ELEMENTS = ("top", "topic", "query")
TOPIC_FIELD_ALIASES = {
    "title": ("title", "query", "text", "content"),
    "desc": ("desc", "description", "question"),
    "narr": ("narr", "narrative"),
}
_TOPIC_ID_TAGS = ("num", "number", "id", "qid", "identifier")
_TITLE_TAGS = ("title", "headline", "head", "hl", "ti")
_SKIPPED_TAGS = ("docid", "dochdr", "docoldno", "script", "style")
_TAG = re.compile(r"<(/?)([a-zA-Z][\w:-]*+)[^<>]*+>")
_ATTRIBUTE = re.compile(r"""(?<![\w:-])([\w:-]++)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"'>]+))""")
_COMMENT_OR_CDATA = re.compile(r"<!--(?:(?!<!--).)*?-->|<!\[CDATA\[(.*?)(?:]]>|\Z)", re.DOTALL)
_TOPIC_LABEL = re.compile(r"^\s*(Number:\s*0*(?=\d)|(Number|Topic|Description|Narrative):)")


def find_record_element(head: str) -> str | None:
    """Returns the name of the first element in `head` that holds a document or a topic."""
    match = re.search(rf"(?i)<({'|'.join(DOCUMENT_ELEMENTS + TOPIC_ELEMENTS)})[\s>]", head)
    return match and match[1]


def _remove_comments(markup: str) -> str:
    """Also converts CDATA sections to escaped text. Line numbers are preserved."""
    return _COMMENT_OR_CDATA.sub(
        lambda match: html.escape(match[1]) if match[1] else "\n" * match[0].count("\n"), markup
    )


def _iterate_elements(
    path: Path, lines: Lines, name: str
) -> Iterator[tuple[int, dict[str, str], str]]:
    """Yields the first line, the attributes and the content of each `name` element."""
    boundary = re.compile(rf"<(/?){name}(\s[^<>]*+)?>", re.IGNORECASE)
    start_line = 0
    attributes: dict[str, str] = {}
    parts: list[str] = []
    for number, line in lines:
        text, *groups = boundary.split(line) if "<" in line else [line]
        parts.append(text)
        for slash, raw_attributes, text in zip(
            groups[::3], groups[1::3], groups[2::3], strict=True
        ):
            if bool(slash) != bool(start_line):
                raise UserError(
                    f"{path}, line {start_line or number}: <{name}> and </{name}> do not pair up. "
                    "Add the missing tag"
                )
            if slash:
                yield start_line, attributes, _remove_comments("".join(parts))
            start_line, parts = 0 if slash else number, [text]
            attributes = {
                key.lower(): html.unescape("".join(values))
                for key, *values in _ATTRIBUTE.findall(raw_attributes or "")
            }
    if start_line:
        raise UserError(
            f"{path}, line {start_line}: <{name}> is never closed, so the file seems truncated. "
            "Copy it again"
        )


def _iterate_tags(content: str) -> Iterator[tuple[bool, str, str]]:
    """Yields (is_opening, name, text up to the next tag), starting with the text before any tag."""
    parts = _TAG.split(content)
    yield False, "", html.unescape(parts[0])
    for slash, tag, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        yield not slash, tag.lower(), html.unescape(text)


def parse_documents(path: Path, lines: Lines, element: str) -> Iterator[TextRecord]:
    """The id is `<DOCNO>`, or else an `id` or `docno` attribute, or else `<id>` or `<DOCID>`."""
    for line, attributes, content in _iterate_elements(path, lines, element):
        tags = list(_iterate_tags(content))
        first_texts = {tag: text for is_opening, tag, text in reversed(tags) if is_opening}
        id_tag = next((tag for tag in ("docno", "id", "docid") if tag in first_texts), "")
        doc_id = first_texts.get(id_tag, "")
        if id_tag != "docno":
            doc_id = attributes.get("id") or attributes.get("docno") or doc_id
        section = ""
        title: list[str] = []
        body: list[str] = []
        for is_opening, tag, text in tags:
            if is_opening and tag == id_tag:
                continue
            if tag in (*_TITLE_TAGS, *_SKIPPED_TAGS, "text", "body"):
                section = tag if is_opening else ""
            if section not in _SKIPPED_TAGS:
                (title if section in _TITLE_TAGS else body).append(text)
        yield TextRecord(line, doc_id.strip(), " ".join(title).strip(), " ".join(body).strip())


def _parse_topic_fields(content: str) -> dict[str, str]:
    """Returns the text by tag. A field ends at its closing tag or, without one, at the next tag."""
    tags = list(_iterate_tags(content))
    if len(tags) == 1:
        return {"title": tags[0][2].strip()}
    fields: dict[str, str] = {}
    start_indices: dict[str, int] = {}
    for index, (is_opening, tag, text) in enumerate(tags):
        name = re.sub(r"^[a-z]{1,2}-", "", tag)  # CLEF prefixes the language, as in EN-title.
        if is_opening and name not in fields:
            fields[name], start_indices[name] = text, index
        elif not is_opening and name in start_indices:
            fields[name] = " ".join(text for *_, text in tags[start_indices.pop(name) : index])
    return {name: _TOPIC_LABEL.sub("", text).strip() for name, text in fields.items()}


def parse_topics(
    path: Path, lines: Lines, element: str, topic_fields: Sequence[str]
) -> tuple[list[TextRecord], list[str]]:
    """Returns the topics and the tags that were read. NIST's `Number: 051` is topic 51."""
    numbers, raw_lines = zip(*lines, strict=True)
    uncommented = _remove_comments("".join(raw_lines)).split("\n")
    lines = ((number, f"{line}\n") for number, line in zip(numbers, uncommented, strict=False))
    records = []
    used_tags: dict[str, str] = {}
    for line, attributes, content in _iterate_elements(path, lines, element):
        fields = _parse_topic_fields(content)
        tags = {
            field: tag
            for field in topic_fields
            for tag in reversed(TOPIC_FIELD_ALIASES[field])
            if fields.get(tag)
        }
        if not tags:
            raise UserError(
                f"{path}, line {line}: the topic has no {' or '.join(topic_fields)}, only "
                f"{format_truncated(fields, 10)}. Change dataset.topic_fields, or rename the tag"
            )
        used_tags |= tags
        ids = (source.get(tag) for source in (fields, attributes) for tag in _TOPIC_ID_TAGS)
        text = " ".join(fields[tag] for tag in tags.values())
        records.append(TextRecord(line, next(filter(None, ids), ""), "", text))
    if records and (missing := [field for field in topic_fields if field not in used_tags]):
        raise UserError(f"{path}: no topic has a {missing[0]}. Remove it from dataset.topic_fields")
    return records, list(used_tags.values())
