"""Validates a learner's `params` against the signatures of its plug-ins."""

from collections.abc import Callable, Mapping
from typing import Any

from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.plugins import resolve_component
from ltr_cli.rankers.losses import Loss
from ltr_cli.rankers.plugins import get_argument_count, get_keyword_parameters, select_params


def validate_params(params: Mapping[str, Any], plugins: Mapping[str, str]) -> None:
    """Imports `plugins`, given by kind. Each parameter must be accepted by at least one."""
    if not plugins:
        raise UserError(
            "`params` applies only to a plug-in `loss`, `model` or `estimator`, and this learner "
            "has none. Remove it"
        )
    functions: list[tuple[Callable[..., Any], int]] = []
    for kind, name in plugins.items():
        plugin: Any = resolve_component(kind, name, {})
        function = (
            plugin.gradients if isinstance(plugin, Loss) else getattr(plugin, "correct", plugin)
        )
        functions.append((function, get_argument_count(kind, function, params)))
    parameters = [p for arguments in functions for p in get_keyword_parameters(*arguments)]
    # Supplies every declared name, so that a misspelt parameter is reported before a missing one.
    declared = dict.fromkeys(parameter.name for parameter in parameters)
    accepted = {
        name
        for function, count in functions
        for name in select_params(function, {**declared, **params}, count)
    }
    if unknown := sorted(params.keys() - accepted):
        if not declared:
            raise UserError(f"{', '.join(plugins.values())} takes no parameter {unknown[0]!r}")
        raise build_unknown_name_error("parameter", unknown[0], declared)
    for function, argument_count in functions:
        select_params(function, params, argument_count)
