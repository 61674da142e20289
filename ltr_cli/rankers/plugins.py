"""Passes a learner's `params` to its plug-ins as keyword arguments."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from inspect import Parameter, signature
from typing import Any

from ltr_cli.core.errors import UserError

_POSITIONAL_KINDS = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_KEYWORD_KINDS = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def is_torch_loss(function: Callable[..., Any], params: Collection[str]) -> bool:
    """Returns whether a loss takes `(scores, targets, mask)` rather than `(scores, batch)`."""
    parameters = [p for p in signature(function).parameters.values() if p.kind in _POSITIONAL_KINDS]
    if len(parameters) < 3 or parameters[1].name == "batch":
        return False
    third = parameters[2]
    return third.name == "mask" or (third.default is Parameter.empty and third.name not in params)


def get_argument_count(kind: str, function: Callable[..., Any], params: Collection[str]) -> int:
    """Returns how many positional arguments ltr passes to a plug-in of this `kind`."""
    if kind == "loss" and is_torch_loss(function, params):
        return 3
    return 1 if kind == "estimator" else 2


def get_keyword_parameters(function: Callable[..., Any], argument_count: int) -> list[Parameter]:
    """Returns the named parameters that follow the first `argument_count`."""
    parameters = list(signature(function).parameters.values())[argument_count:]
    return [parameter for parameter in parameters if parameter.kind in _KEYWORD_KINDS]


def select_params(
    function: Callable[..., Any], params: Mapping[str, Any], argument_count: int
) -> dict[str, Any]:
    """Returns the `params` that `function` accepts. Raises `UserError` if it requires another."""
    parameters = get_keyword_parameters(function, argument_count)
    for parameter in parameters:
        if parameter.default is Parameter.empty and parameter.name not in params:
            raise UserError(
                f"the plug-in {getattr(function, '__name__', function)} requires the parameter "
                f"{parameter.name!r}. Set `params: {{{parameter.name}: VALUE}}`"
            )
    if any(p.kind is Parameter.VAR_KEYWORD for p in signature(function).parameters.values()):
        return dict(params)
    return {p.name: params[p.name] for p in parameters if p.name in params}


def bind_params[Result](
    function: Callable[..., Result], params: Mapping[str, Any], argument_count: int = 1
) -> Callable[..., Result]:
    """Returns `function` with its `params` bound, to be called with `argument_count` arguments."""
    return partial(function, **select_params(function, params, argument_count))
