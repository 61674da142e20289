"""Early stopping, for every kind of model."""

from dataclasses import dataclass, field

from ltr_cli.core.progress import log_status


@dataclass
class EarlyStopping:
    """Tracks the validation score of each round; higher is better."""

    patience: int
    curve: list[float] = field(default_factory=list)
    best_round: int = 0
    """1-based; 0 before the first round."""

    def record_score(self, score: float) -> bool:
        """Records the score of a round, and returns whether it is the best so far."""
        self.curve.append(float(score))
        if not self.best_round or score > self.curve[self.best_round - 1]:
            self.best_round = len(self.curve)
        log_status(
            f"round {len(self.curve)}, best on validation {self.curve[self.best_round - 1]:.4f}"
        )
        return self.best_round == len(self.curve)

    @property
    def should_stop(self) -> bool:
        return len(self.curve) - self.best_round >= self.patience
