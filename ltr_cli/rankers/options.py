"""The hyperparameters of one model."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from ltr_cli.core.options import OneOrMany, Options


class TrainingOptions(Options):
    """Some defaults depend on the model; `ltr run --dry-run` shows them."""

    model: str = "linear"
    """linear, mlp, attention, trees, borda, rrf, fusion, or a torch scorer as `module:name`."""
    loss: str = "ranknet"
    """A built-in loss, or a plug-in as `module:name`."""
    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the learner's plug-in loss, scorer or estimator."""

    rounds: int = Field(200, ge=1)
    """The maximum number of solver steps, epochs or trees."""
    patience: int = Field(20, ge=1)
    """Stop after this many rounds without a better validation score."""
    learning_rate: float = Field(0.001, gt=0)
    """Adam's step size, or each tree's shrinkage."""
    c: float = Field(0.1, gt=0)
    """Linear models: the weight of the loss against the L2 penalty. Larger regularises less."""

    leaves: int = Field(31, ge=2, le=131072)
    """Trees: the maximum number of leaves in a tree."""
    min_leaf: PositiveInt | Literal["auto"] = "auto"
    """Trees: the minimum number of rows in a leaf. `auto` is 20, or 5% of the rows if fewer."""
    l2: float = Field(0.0, ge=0)
    """Trees: the L2 penalty on leaf values, in rows."""
    feature_fraction: float = Field(1.0, gt=0, le=1)
    """Trees: the fraction of the features that each tree may use."""
    random_splits: bool = False
    """Trees: try one random threshold per feature, as extremely randomised trees do."""
    bins: int = Field(255, ge=2, le=65535)
    """Trees: the maximum number of bins per feature."""

    hidden: Annotated[list[PositiveInt], OneOrMany] = Field([128, 64], min_length=1)
    """Networks: the layers' widths. For attention, one block per width, all equal."""
    heads: int = Field(2, ge=1)
    """Attention: the number of heads."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Networks: the dropout rate."""
    batch_queries: PositiveInt | Literal["auto"] = "auto"
    """Networks: queries per step. `auto` is 64, or fewer so that an epoch has 16 steps."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Networks: the training device. Trained networks always score on the CPU."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Networks: the hidden layers' type in training. `auto` is bfloat16 where it is native."""

    gain: Literal["exponential", "linear"] = "exponential"
    """NDCG losses: 2^label - 1, or the label. Corrected clicks always have linear gain."""
    cutoff: int = Field(30, ge=1)
    """NDCG losses: the rank down to which NDCG is optimised."""
    temperature: float = Field(1.0, gt=0)
    """ApproxNDCG and NeuralNDCG: lower is closer to the true ranks, and less smooth."""
