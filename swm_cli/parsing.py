"""The command class, which rejects repeated options and lays out the help.

Parameters and contexts are annotated as Any, because typer does not export their base classes.
"""

from collections import Counter, defaultdict
from typing import Any

from typer.core import TyperCommand, TyperOption


class SwmCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Reject an option whose earlier value a repetition would silently replace."""
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parameters).items():
            if count > 1 and _has_single_value(parameter):
                ctx.fail(f"{_format_flags(parameter)} takes one value, but was passed {count} times.")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return the items of the usage line, with each argument's metavar as it is declared."""
        arguments = [parameter for parameter in self.params if not isinstance(parameter, TyperOption)]
        return ["[OPTIONS]", *(str(argument.metavar) for argument in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the parameters in sections, with metavars in place of Python types."""
        for title, rows in describe_parameters(self.get_params(ctx)).items():
            with formatter.section(title):
                formatter.write_dl(rows)


def describe_parameters(parameters: list[Any]) -> dict[str, list[tuple[str, str]]]:
    """Return the syntax and the description of each of `parameters`, by section title."""
    sections = defaultdict(list)
    for parameter in parameters:
        if isinstance(parameter, TyperOption):
            syntax = f"{_format_flags(parameter)} {parameter.metavar or ''}".rstrip()
            description = f"{parameter.help} Required." if parameter.required else str(parameter.help)
            sections[parameter.rich_help_panel or "Options"].append((syntax, description))
        else:
            sections["Arguments"].append((parameter.metavar, parameter.help))
    return sections


def _has_single_value(parameter: Any) -> bool:
    """Repeating a flag changes nothing, unless the flag also has a negative form."""
    return not parameter.multiple and (not parameter.is_flag or bool(parameter.secondary_opts))


def _format_flags(option: Any) -> str:
    return " / ".join([*option.opts, *option.secondary_opts])
