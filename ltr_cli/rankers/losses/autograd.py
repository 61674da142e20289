"""Differentiates a plug-in loss that is a torch function of padded lists."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.rankers.losses.batch import Batch, Gradient, build_first_order_gradient

MAX_PADDED_PAIRS = 1 << 22
"""Bounds lists * documents^2 in one call, which is the size of a pairwise loss's tensors."""


def _split_padded_blocks(sizes: Ints) -> Iterator[slice]:
    """Yields ranges of lists within `MAX_PADDED_PAIRS`. A longer list is a range of its own."""
    start, max_size = 0, 0
    for index, size in enumerate(sizes.tolist()):
        max_size = max(max_size, size)
        if index > start and (index + 1 - start) * max_size**2 > MAX_PADDED_PAIRS:
            yield slice(start, index)
            start, max_size = index, size
    yield slice(start, len(sizes))


@dataclass
class AutogradLoss:
    """Adapts `function(scores, targets, mask) -> scalar` to `(scores, batch) -> Gradient`.

    Its arguments are (lists, documents): float32 `scores` and `targets`, padded with 0, and a
    boolean `mask` that is False at padding. It may return the sum or the mean over lists.
    """

    function: Callable[..., torch.Tensor]
    name: str
    is_mean: bool | None = None
    """Whether `function` averages over lists; None until the first non-zero gradient."""

    def __call__(self, scores: Floats, batch: Batch) -> Gradient:
        first, sizes = np.empty(len(scores)), np.diff(batch.offsets)
        for lists in _split_padded_blocks(sizes):
            rows = slice(batch.offsets[lists.start], batch.offsets[lists.stop])
            arguments = scores[rows], batch.targets[rows], sizes[lists]
            first[rows] = self._differentiate(*arguments)
            if self.is_mean is None and first[rows].any():
                # Repeating every list halves the gradient of a mean, and leaves that of a sum.
                repeated: list[Any] = [np.tile(values, 2) for values in arguments]
                doubled = self._differentiate(*repeated)
                self.is_mean = bool(np.abs(doubled).mean() < 0.75 * np.abs(first[rows]).mean())
            if self.is_mean:  # Otherwise a list's weight would depend on the size of its block.
                first[rows] *= lists.stop - lists.start
        return build_first_order_gradient(first, batch.offsets)

    def _differentiate(self, scores: Floats, targets: Floats, sizes: Ints) -> Floats:
        mask = np.arange(sizes.max()) < sizes[:, None]
        padded = np.zeros((2, *mask.shape), np.float32)
        padded[:, mask] = scores, targets
        padded_scores = torch.tensor(padded[0], requires_grad=True)
        # Multiplying by 1 makes a non-leaf tensor, which the function may modify in place.
        loss = self.function(padded_scores * 1, torch.tensor(padded[1]), torch.tensor(mask))
        if not (isinstance(loss, torch.Tensor) and loss.numel() == 1):
            result = f"the shape {tuple(loss.shape)}" if hasattr(loss, "shape") else repr(loss)
            raise UserError(f"the loss {self.name} must return a scalar tensor; got {result}")
        if not loss.requires_grad:  # Such as a constant 0 for lists with no ordered pair.
            return np.zeros(len(scores))
        gradient: Floats = torch.autograd.grad(loss, padded_scores)[0].numpy()[mask]
        if not np.isfinite(gradient).all():
            raise UserError(
                f"the loss {self.name} has a NaN or infinite gradient. Check it on padding "
                "(where `mask` is False) and on lists whose targets are all 0"
            )
        return gradient
