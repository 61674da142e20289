"""Rejects a repeated option in any command, where the parser would keep only its last value."""

from collections import Counter
from typing import Any

from typer.core import TyperGroup, TyperOption

from ltr_cli.core.errors import UserError


class StrictGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        _validate_option_counts(command, arguments, ctx)
        return name, command, arguments


def _validate_option_counts(command: Any, arguments: list[str], parent_context: Any) -> None:
    if isinstance(command, TyperGroup):
        if arguments and arguments[0] in command.commands:
            _validate_option_counts(command.commands[arguments[0]], arguments[1:], parent_context)
        return
    # Resilient parsing leaves every other usage error to the command's own parse.
    context = command.context_class(command, parent_context, resilient_parsing=True)
    _, _, parameters = command.make_parser(context).parse_args(list(arguments))
    for parameter, count in Counter(parameters).items():
        if count > 1 and isinstance(parameter, TyperOption):  # noqa: SIM102
            if not (parameter.multiple or parameter.is_flag):
                option = max(parameter.opts, key=len)
                raise UserError(f"{option} is given {count} times, but takes one value. Keep one")
