"""Torch scorers. Each maps (rows, features), and the list sizes, to (rows,) scores."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from ltr_cli.rankers.options import TrainingOptions


class Head(nn.Linear):
    """The last layer, always in float32: bfloat16 scores would tie."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 1)

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return input.float() @ self.weight[0] + self.bias


class MLP(nn.Module):
    def __init__(self, feature_count: int, options: TrainingOptions) -> None:
        super().__init__()
        widths = [feature_count, *options.hidden]
        self.layers = nn.ModuleList(nn.Linear(*shape) for shape in pairwise(widths))
        self.dropout = nn.Dropout(options.dropout)
        self.head = Head(widths[-1])

    def forward(self, rows: Tensor, sizes: list[int]) -> Tensor:
        for layer in self.layers:
            rows = self.dropout(layer(rows).relu_())
        scores: Tensor = self.head(rows)
        return scores


class _AttentionBlock(nn.Module):
    def __init__(self, width: int, options: TrainingOptions) -> None:
        super().__init__()
        self.heads = options.heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Sequential(nn.Linear(width, width), nn.Dropout(options.dropout))
        self.transform = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, width),
            nn.Dropout(options.dropout),
        )

    def forward(self, rows: Tensor, sizes: list[int]) -> Tensor:
        projected = self.project(rows).view(1, len(rows), 3, self.heads, -1)
        parts = [part.transpose(1, 2).split(sizes, dim=2) for part in projected.unbind(2)]
        # One list at a time, so that nothing is padded or masked.
        attended = [
            nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2)
            for query, key, value in zip(*parts, strict=True)
        ]
        rows = rows + self.merge(torch.cat(attended, dim=1).view(rows.shape))
        transformed: Tensor = rows + self.transform(rows)
        return transformed


class SelfAttention(nn.Module):
    """A permutation-equivariant transformer encoder over each list (Pobrotyn et al. 2020)."""

    def __init__(self, feature_count: int, options: TrainingOptions) -> None:
        super().__init__()
        self.embed = nn.Linear(feature_count, options.hidden[0])
        self.blocks = nn.ModuleList(_AttentionBlock(width, options) for width in options.hidden)
        self.head = Head(options.hidden[0])

    def forward(self, rows: Tensor, sizes: list[int]) -> Tensor:
        rows = self.embed(rows)
        for block in self.blocks:
            rows = block(rows, sizes)
        scores: Tensor = self.head(rows)
        return scores


SCORERS: dict[str, Callable[[int, TrainingOptions], nn.Module]] = {
    "mlp": MLP,
    "attention": SelfAttention,
}
