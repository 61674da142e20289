"""The JSON file that holds a fitted click model."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ltr_cli.clicks.models import CLICK_MODELS
from ltr_cli.clicks.models.base import Behaviour
from ltr_cli.clicks.models.parameters import ClickModelKeys, Probability, ShownResults, attraction
from ltr_cli.core.errors import UserError, validate_format_version
from ltr_cli.core.files import read_json

FORMAT = 1


class StoredPrior(BaseModel):
    mean: Probability
    strength: float


class StoredClickModel(BaseModel):
    """Holds no value of a single document, so that it applies to any dataset or log."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    format: int = FORMAT
    click_model: str
    parameters: dict[str, Probability | list[Probability] | list[list[Probability]]]
    priors: dict[str, StoredPrior]
    examination: list[Probability] = Field(min_length=1)
    """With `offset`: P(click at rank k) = examination[k] * attraction + offset[k], on average."""
    offset: list[Probability] = Field(min_length=1)
    identifiable: bool
    """Whether the log's interventions separate position from relevance."""

    @model_validator(mode="after")
    def _validate_parameters(self) -> Self:
        """Compares each parameter's dimensions with those that the model itself defines."""
        if self.click_model not in CLICK_MODELS:
            raise ValueError(f"unknown click_model {self.click_model!r}")
        results = ShownResults(np.ones(1, np.int64), np.zeros(1), 1.0)
        expected = CLICK_MODELS[self.click_model].configure_parameters(results, ClickModelKeys())
        for name, expected_values in expected.items():
            values = np.array(self.parameters.get(name, []))
            is_document_parameter = name in ("attraction", "satisfaction")
            is_valid = values.size and values.ndim == expected_values.ndim
            if not (name in self.priors if is_document_parameter else is_valid):
                raise ValueError(f"`{name}` is missing or has the wrong shape")
        return self

    def __call__(self, results: ShownResults, options: ClickModelKeys) -> Behaviour:
        """Attraction comes from the grades; any other document parameter is its prior mean."""
        parameters = {name: np.array(values) for name, values in self.parameters.items()}
        parameters |= {name: np.array(prior.mean) for name, prior in self.priors.items()}
        parameters |= {"attraction": attraction(results, options)}
        return CLICK_MODELS[self.click_model].build_behaviour(results.ranks, parameters)


def is_model_path(name: str) -> bool:
    return name.lower().endswith(".json")


def parse_stored_model(content: Any, path: Path) -> StoredClickModel:
    if isinstance(content, dict) and isinstance(content.get("format"), int):
        validate_format_version(content["format"], FORMAT, path)
    try:
        return StoredClickModel.model_validate(content)
    except ValueError as error:
        raise _build_format_error(path) from error


def read_stored_model(path: Path) -> StoredClickModel:
    try:
        content = read_json(path)
    except OSError as error:
        raise UserError(
            f"{path}: {error.strerror}. `ltr clicks fit-models --out` writes a click model"
        ) from error
    except ValueError as error:
        raise _build_format_error(path) from error
    return parse_stored_model(content, path)


def _build_format_error(path: Path) -> UserError:
    return UserError(f"{path} is not a valid click model from `ltr clicks fit-models --out`")
