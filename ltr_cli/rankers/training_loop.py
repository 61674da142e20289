"""The one training loop of all torch rankers."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.rankers.stopping import EarlyStopping


def _find_gpu_error() -> str | None:
    """Returns why no GPU can be used: "" if there is none, or None if one ran a kernel."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            if torch.cuda.is_available():
                torch.ones(1, device="cuda").add_(1).cpu()
                return None
        except (RuntimeError, AssertionError) as error:  # torch raises both for a bad driver.
            return str(error).partition("\n")[0]
    return str(caught[0].message).partition("\n")[0] if caught else ""


def select_device(name: str) -> torch.device:
    """Resolves `auto`, `cpu` or `cuda`. `cpu` never calls the GPU driver."""
    if name == "cpu":
        return torch.device("cpu")
    error = _find_gpu_error()
    if error is None:
        return torch.device("cuda")
    if name == "cuda":
        cause = f" ({error})" if error else ""
        raise UserError(f"`device` is cuda, but torch finds no GPU to use{cause}. Set auto or cpu")
    if error:
        log_info(f"Training on the CPU, because the GPU is unusable: {error}")
    return torch.device("cpu")


@contextmanager
def seed_torch(rng: np.random.Generator) -> Iterator[None]:
    """Seeds torch from `rng`, and restores the caller's random state on exit.

    Enter it after `select_device`: a GPU is seeded only if it is already initialised.
    """
    seed = int(rng.integers(2**63))
    is_initialised = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    devices = [torch.cuda.current_device()] if is_initialised else []
    with torch.random.fork_rng(devices=devices, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if devices:
            torch.cuda.manual_seed(seed)
        yield


def train_network[Batch](
    network: torch.nn.Module,
    optimisers: Sequence[torch.optim.Optimizer],
    batches: Callable[[], Iterable[Batch]],
    backward: Callable[[Batch], None],
    validate: Callable[[], float],
    epochs: int,
    patience: int,
) -> list[float]:
    """Trains with early stopping, restores the best weights, and returns the validation curve.

    `batches` yields one epoch. `backward` fills the parameters' gradients for one batch.
    """
    stopping = EarlyStopping(patience)
    best_state: dict[str, torch.Tensor] = {}
    for _ in range(epochs):
        network.train()
        for batch in batches():
            network.zero_grad()
            backward(batch)
            for optimiser in optimisers:
                optimiser.step()
        if not all(weights.sum().isfinite() for weights in network.parameters()):
            raise UserError("training diverged; lower the learner's learning_rate")
        network.eval()
        with torch.no_grad():
            if stopping.record_score(validate()):
                best_state = {name: value.clone() for name, value in network.state_dict().items()}
        if stopping.should_stop:
            break
    network.load_state_dict(best_state)
    return stopping.curve
