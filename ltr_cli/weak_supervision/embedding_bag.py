"""Weighted sums of term vectors. A step reads and updates only the rows of its batch's terms."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ltr_cli.weak_supervision.sparse import Sparse, build_csr


def _sum_embeddings(counts: Sparse, table: Tensor) -> Tensor:
    columns, offsets, weights = (
        torch.from_numpy(array).to(table.device)
        for array in (counts.indices, counts.indptr, counts.data)
    )
    return functional.embedding_bag(
        columns, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


class _SparseProduct(torch.autograd.Function):
    """Computes the gradient as a transposed product; torch's backward pass sorts the batch."""

    @staticmethod
    def forward(context: Any, counts: Sparse, table: Tensor) -> Tensor:
        context.counts = counts
        return _sum_embeddings(counts, table.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, _sum_embeddings(context.counts.T.tocsr(), gradient.contiguous())


def multiply_sparse(counts: Sparse, table: Tensor) -> Tensor:
    """Returns `counts @ table`, differentiable with respect to `table`."""
    result: Tensor = _SparseProduct.apply(counts, table)
    return result


def select_used_rows(counts: Sparse, *tables: Tensor) -> tuple[Sparse, list[Tensor]]:
    """Returns `counts` without its empty columns, and the matching rows of each table."""
    terms, columns = np.unique(counts.indices, return_inverse=True)
    rows = torch.from_numpy(terms).long().to(tables[0].device)
    compact_counts = build_csr(counts.data, columns, counts.indptr, len(terms))
    return compact_counts, [functional.embedding(rows, table, sparse=True) for table in tables]


class RowAdagrad(torch.optim.Optimizer):
    """Adagrad with one step size per row, for tables with sparse gradients."""

    def __init__(self, tables: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__([{"params": list(tables)}], {"lr": learning_rate})
        for table in self.param_groups[0]["params"]:
            self.state[table]["square_sums"] = table.new_zeros(len(table))

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for table, state in self.state.items():
            if table.grad is not None:
                sparse_gradient = table.grad.coalesce()
                rows, gradient = sparse_gradient.indices()[0], sparse_gradient.values()
                state["square_sums"][rows] += gradient.norm(dim=1).square() / gradient.shape[1]
                step_sizes = -self.defaults["lr"] / (state["square_sums"][rows].sqrt() + 1e-10)
                table.index_add_(0, rows, gradient.mul_(step_sizes[:, None]))
