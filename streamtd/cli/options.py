"""Groups of options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

Command: TypeAlias = Callable[..., None]
Options: TypeAlias = Mapping[str, tuple[Any, str, str]]  # name: type, metavar, help
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model from solve or control.")]


def with_options(
    group: str, options: Options, required: Collection[str] = ()
) -> Callable[[Command], Command]:
    """A decorator that adds options to a command, which gets those given as the dict `group`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in options}
            command(**arguments, **{group: {k: v for k, v in given.items() if v not in (None, [])}})

        own = inspect.signature(command, eval_str=True).parameters
        parameters = [parameter for name, parameter in own.items() if name != group]
        parameters += [_parameter(name, *options[name], name in required) for name in options]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def numbers(option: str, text: str) -> list[float]:
    """The value of an option that takes numbers separated by commas."""
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"{option} is {text!r}; give numbers separated by commas") from None


def _parameter(name: str, kind: Any, metavar: str, text: str, required: bool) -> inspect.Parameter:
    word = name.replace("_", "-")
    flags = f"--{word}/--no-{word}" if kind is bool else f"--{word}"
    option = typer.Option(flags, metavar=metavar or None, help=text, show_default=False)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if required else None,
        annotation=Annotated[kind | None, option],
    )
