"""Refuses the options that click would drop or misread in silence."""

import click


class StrictCommand(click.Command):
    """A command that refuses an empty or a repeated option, its subcommands' included."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _check_options(self, ctx, args)
        return super().parse_args(ctx, args)


def _check_options(command: click.Command, parent: click.Context, args: list[str]) -> None:
    """Refuse an empty option, or a second value for one that takes one, at any level of a command.

    click keeps only the last value, and an empty one is usually an unset shell variable.
    """
    context = click.Context(command, parent, resilient_parsing=True)
    values, rest, given = command.make_parser(context).parse_args(list(args))
    for option in given:
        if not isinstance(option, click.Option) or option.is_flag:
            continue
        name = max(option.opts, key=len)
        if not option.multiple and given.count(option) > 1:
            raise click.UsageError(f"{name} takes one value, but is repeated. Give it once.")
        value = values.get(option.name or "")
        if "" in (value if isinstance(value, list) else [value]):
            raise click.UsageError(f"{name} is empty. Give it a value, or leave it out.")
    if isinstance(command, click.Group) and rest:
        subcommand = command.get_command(context, rest[0])
        if subcommand:
            _check_options(subcommand, context, rest[1:])
