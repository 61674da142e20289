"""The `dataset` section of a text experiment."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ltr_cli.core.errors import InvalidKeyError, UserError
from ltr_cli.core.options import Names, OneOrMany, Options
from ltr_cli.data.options import SYNTHETIC, Paths

TopicFields = Annotated[list[Literal["title", "desc", "narr"]], OneOrMany]


class TextFileOptions(Options):
    """How files of documents and queries are read."""

    encoding: Literal["utf-8", "latin-1", "cp1252"] = "utf-8"
    """The encoding of the documents and queries. The old TREC disks need latin-1."""
    topic_fields: TopicFields = Field(["title"], min_length=1)
    """The fields of a topic that make up its query."""


class TextColumnOptions(Options):
    """The columns of a corpus that is a table. By default they are inferred."""

    id: str | None = None
    """The document id."""
    title: str | None = None
    """The title, which is indexed with the text."""
    text: Names = Field(default_factory=list)
    """The columns to index."""


class CollectionOptions(TextFileOptions):
    """A text collection: documents, queries and judgments."""

    name: str | None = Field(None, pattern=r"^[^/\\]+$")
    """`synthetic`, or a title for the files. By default the name of the corpus's directory."""
    corpus: Paths = Field(default_factory=list)
    """Files or directories of documents: TREC, XML, SMART, `id<TAB>text`, or any table."""
    columns: TextColumnOptions = Field(default_factory=lambda: TextColumnOptions())
    """The corpus's columns, if it is a table."""
    queries: Path | None = None
    """The queries, in any of those formats. Only the judged ones are used."""
    qrels: Path | None = None
    """The judgments, in TREC's or BEIR's format."""
    documents: int = Field(2000, ge=100, le=10_000_000)
    """Synthetic data: the number of documents."""
    words: int = Field(60, ge=5, le=10_000)
    """Synthetic data: the mean length of a document."""
    seed: int = Field(0, ge=0)
    """Seeds synthetic data and the folds of judged queries. The run's seed changes neither."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        missing = [key for key in ("corpus", "queries", "qrels") if not getattr(self, key)]
        if self.name == SYNTHETIC:
            if len(missing) < 3:
                message = "`name: synthetic` reads no files. Remove the name or the files"
                raise InvalidKeyError(message, "name")
            self._validate_unset_keys(("encoding", "topic_fields", "columns"), "files")
            return self
        if missing:
            raise UserError(
                f"a text collection needs {', '.join(missing)}. Name the files, or use "
                "`name: synthetic`"
            )
        self._validate_unset_keys(("documents", "words"), "synthetic data")
        return self

    def _validate_unset_keys(self, keys: tuple[str, ...], source: str) -> None:
        for key in keys:
            default = type(self).model_fields[key].get_default(call_default_factory=True)
            if getattr(self, key) != default:
                raise InvalidKeyError(f"`{key}` applies only to {source}. Remove it", key)
