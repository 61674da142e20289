"""Pretrained sentence encoders: locating and identifying a model, and embedding texts with it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Self

import numpy as np

from ltr_cli.core.arrays import Floats, split_row_blocks
from ltr_cli.core.cache import load_cached_arrays
from ltr_cli.core.errors import UserError
from ltr_cli.core.npz import Arrays
from ltr_cli.core.progress import log_info, log_status
from ltr_cli.io.streams import compute_checksum
from ltr_cli.rankers.isolation import call_with_torch

_BACKEND_MODULE = "ltr_cli.weak_supervision.encoder_backend"
_MODEL_FILE_PATTERNS = ["*.json", "*.txt", "*.model", "*.jinja", "*.safetensors"]
"""Weights, configuration and tokenisers. Python files and pickles are never downloaded."""
_IGNORED_FILE_PATTERNS = ["onnx/*", "openvino/*", "eval/*", ".*"]
_TEXTS_PER_BLOCK = 512
_PROGRESS_BAR_WIDTH = 20

type TextRole = Literal["query", "document"]


def _validate_installation() -> None:
    if find_spec("sentence_transformers") is None:
        raise UserError("`encoder` needs sentence-transformers: pip install 'ltr-cli[encoders]'")


def _download_model(name: str, revision: str | None) -> Path:
    """Returns the snapshot's directory in the Hugging Face cache, which is named by its commit."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    log_status(f"fetching {name}")
    try:
        with disable_progress_bars():
            directory = snapshot_download(
                name,
                revision=revision,
                allow_patterns=_MODEL_FILE_PATTERNS,
                ignore_patterns=_IGNORED_FILE_PATTERNS,
            )
    except Exception as error:  # The hub client's errors share no base class.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"encoder: {name!r} is not a directory, and could not be downloaded ({cause}). Check "
            "the name and the connection, or name the directory of a saved model"
        ) from error
    return Path(directory)


def _compute_model_checksum(directory: Path) -> str:
    """Hashes the files that determine the embeddings. Refuses weights that need unpickling."""
    names = sorted(p.relative_to(directory).as_posix() for p in directory.rglob("*") if p.is_file())
    pickles = [name for name in names if fnmatch(Path(name).name, "pytorch_model*.bin")]
    has_unsafe_module = any(
        not any((directory / name).parent.glob("model*.safetensors")) for name in pickles
    )
    if has_unsafe_module or not any(name.endswith(".safetensors") for name in names):
        raise UserError(
            f"encoder: {directory} lacks weights in safetensors format, and pickled weights are "
            "never loaded. Save the model with SentenceTransformer.save, or choose another"
        )
    digest = sha256()
    for name in names:
        is_model_file = any(fnmatch(name, pattern) for pattern in _MODEL_FILE_PATTERNS)
        if is_model_file and not any(fnmatch(name, pattern) for pattern in _IGNORED_FILE_PATTERNS):
            digest.update(f"{name}\0{compute_checksum(directory / name)}\0".encode())
    return digest.hexdigest()


@dataclass(frozen=True)
class Encoder:
    """Identifies one exact model. The fields are stored with a run."""

    name: str
    """The model's name on the Hugging Face Hub, or the absolute path of its directory."""
    revision: str | None
    """The commit on the hub; None for a directory."""
    checksum: str

    @classmethod
    def resolve(cls, source: str | Path) -> Self:
        """`source` is a directory, `name` or `name@revision`."""
        _validate_installation()
        if isinstance(source, Path):
            return cls(str(source.resolve()), None, _compute_model_checksum(source))
        name, _, revision = source.partition("@")
        if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
            raise UserError(f"encoder: {source} is not a directory. Paths start at {Path.cwd()}")
        name = name if "/" in name else f"sentence-transformers/{name}"
        directory = _download_model(name, revision or None)
        return cls(name, directory.name, _compute_model_checksum(directory))

    @cached_property
    def directory(self) -> Path:
        """The model's files, verified against `checksum`."""
        _validate_installation()
        if self.revision:
            directory = _download_model(self.name, self.revision)
        else:  # On another machine, a copy can be put in the working directory.
            directory = Path(self.name if Path(self.name).is_dir() else Path(self.name).name)
        if not directory.is_dir() or _compute_model_checksum(directory) != self.checksum:
            raise UserError(
                f"the encoder {self.name} is missing, or has changed since the corpus was "
                f"embedded. Restore it, or copy it to {Path(Path(self.name).name).absolute()}"
            )
        return directory

    def describe(self) -> str:
        version = f"revision {self.revision}" if self.revision else f"checksum {self.checksum[:16]}"
        return f"{self.name} ({version})"

    def embed_texts(self, texts: Iterable[str], role: TextRole, device: str = "auto") -> Floats:
        """Returns unit vectors, shaped (texts, dimensions); zeros for a blank text."""
        texts = [" ".join(text.split()) for text in texts]
        order = np.argsort([-len(text) for text in texts], kind="stable")  # Minimises padding.
        model = self.directory, self.checksum, device
        dimensions, _ = call_with_torch(_BACKEND_MODULE, "get_model_sizes", *model)
        embeddings = np.zeros((len(texts), dimensions), np.float32)
        for block in split_row_blocks(len(texts), _TEXTS_PER_BLOCK):
            bar = "#" * (_PROGRESS_BAR_WIDTH * block.start // len(texts))
            log_status(f"[{bar:-<{_PROGRESS_BAR_WIDTH}}] {block.start:,} of {len(texts):,} texts")
            if rows := [row for row in order[block] if texts[row]]:
                batch = [texts[row] for row in rows]
                embeddings[rows] = call_with_torch(
                    _BACKEND_MODULE, "embed_texts", *model, batch, role
                )
        return embeddings

    def load_embeddings(self, texts: Iterable[str], role: TextRole, device: str) -> Floats:
        """As `embed_texts`, through the disk cache."""
        texts = list(texts)
        digest = sha256()
        for text in texts:
            digest.update(f"{len(text)}\0{text}".encode())

        def compute_arrays() -> Arrays:
            embeddings = self.embed_texts(texts, role, device)
            if role == "document":
                model = self.directory, self.checksum, device
                _, token_limit = call_with_torch(_BACKEND_MODULE, "get_model_sizes", *model)
                log_info(f"The encoder reads at most {token_limit} tokens of each text")
            return {"embeddings": embeddings}

        inputs = self.checksum, digest.hexdigest()
        return load_cached_arrays(f"{role}-embeddings", inputs, compute_arrays)["embeddings"]
