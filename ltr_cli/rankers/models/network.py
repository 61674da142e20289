"""A trained torch scorer, stored as NumPy arrays."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.npz import Arrays
from ltr_cli.rankers.isolation import call_with_torch
from ltr_cli.rankers.options import TrainingOptions
from ltr_cli.rankers.task import FeatureView, TrainingResult, TrainingTask

_TORCH_MODULE = "ltr_cli.rankers.models.network_training"


@dataclass(frozen=True)
class Network:
    kind: ClassVar[str] = "network"
    options: TrainingOptions
    state: Arrays

    def score(self, inputs: FeatureView) -> Floats:
        scores: Floats = call_with_torch(
            _TORCH_MODULE, "score_network", self, inputs.normalised, inputs.offsets
        )
        return scores

    def to_arrays(self) -> Arrays:
        keys = {"model", "hidden", "heads", "dropout"}
        if self.options.params:
            keys.add("params")
        options_json = self.options.model_dump_json(include=keys)
        state = {f"state.{name}": values for name, values in self.state.items()}
        return {"options": np.array(options_json), **state}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        state = {name.removeprefix("state."): arrays[name] for name in arrays if name != "options"}
        return cls(TrainingOptions.model_validate_json(str(arrays["options"])), state)

    @staticmethod
    def fit(task: TrainingTask) -> TrainingResult:
        train, valid = task.train.normalised, task.valid.normalised
        # Drops the raw features, and the binned ones, which cannot be sent to another process.
        normalised_task = replace(
            task,
            train=FeatureView(train, task.train.offsets, task.train.normaliser),
            valid=FeatureView(valid, task.valid.offsets, task.valid.normaliser),
        )
        result: TrainingResult = call_with_torch(_TORCH_MODULE, "fit_network", normalised_task)
        return result
