"""Runs sentence-transformers. It imports torch, so call it through `call_with_torch`."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from sentence_transformers import SentenceTransformer
from transformers.utils.logging import disable_progress_bar

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.rankers.training_loop import select_device

_BATCH_SIZES = {"cpu": 16, "cuda": 128}


@lru_cache(maxsize=1)
def _load_model(directory: Path, checksum: str, device: str) -> Any:
    """`checksum` only keys the cache, since a directory's content can change."""
    disable_progress_bar()  # type: ignore[no-untyped-call]
    device = str(select_device(device))
    try:
        return SentenceTransformer(
            str(directory),
            device=device,
            trust_remote_code=False,
            use_kernels=False,  # Kernels are code from the hub.
            local_files_only=True,
            model_kwargs={"use_safetensors": True},
        )
    except Exception as error:  # Each kind of module raises its own types.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"encoder: {directory} cannot be loaded ({cause}). Choose a sentence-transformers "
            "model with safetensors weights and without custom code"
        ) from error


def get_model_sizes(directory: Path, checksum: str, device: str) -> tuple[int, int]:
    """Returns the embedding size and the maximum number of input tokens."""
    model = _load_model(directory, checksum, device)
    return model.get_embedding_dimension(), model.max_seq_length


def embed_texts(directory: Path, checksum: str, device: str, texts: list[str], role: str) -> Floats:
    """Applies the model's own prompt for `role`, if it has one."""
    model = _load_model(directory, checksum, device)
    encode = model.encode_query if role == "query" else model.encode_document
    batch_size = _BATCH_SIZES[model.device.type]
    embeddings = encode(
        texts, batch_size=batch_size, normalize_embeddings=True, show_progress_bar=False
    )
    return np.asarray(embeddings, np.float32)
