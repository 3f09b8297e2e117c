"""Typer command classes whose help shows metavars in place of Python types.

Typer has no setting for this. It prints a type such as `<bool>` or `<list[str]>` beside every flag
and argument, its own `--help` included, and puts braces around arguments in the usage line.
"""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption


class Command(TyperCommand):
    """A subcommand. Each of its arguments, and each option with a value, needs a metavar."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_types(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return the usage line's items, with each argument's metavar verbatim."""
        arguments = (parameter for parameter in self.params if isinstance(parameter, TyperArgument))
        return ["[OPTIONS]", *(argument.display_name_raw for argument in arguments)]


class CommandGroup(TyperGroup):
    """The top-level command."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_types(super().get_params(ctx))


def _hide_types(parameters: list[Any]) -> list[Any]:
    """Empty the type column of flags and arguments. Other options show their metavar in it."""
    for parameter in parameters:
        if not isinstance(parameter, TyperOption) or parameter.is_flag:
            parameter.display_type_rich = lambda ctx: None
    return parameters
