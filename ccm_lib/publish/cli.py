"""The ``ccm`` command. Heavy imports wait until a command needs them."""

import contextlib
import importlib.util
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from ccm_lib.datasets.locations import in_checkout, project_dir
from ccm_lib.publish.errors import ChapterError, UsageError
from ccm_lib.publish.parameters import convert_all
from ccm_lib.publish.project import Chapter, Project

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_PAIR_OPTIONS = ("parameter", "over")
Pairs = Annotated[
    list[str] | None,
    typer.Option(
        "-p", "--parameter", metavar="NAME VALUE", help="Set a parameter; may be repeated."
    ),
]


class _PairCommand(TyperCommand):
    """A command whose repeated options take two words, for which Typer has no annotation."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for option in self.params:
            if isinstance(option, TyperOption) and option.name in _PAIR_OPTIONS:
                option.nargs = 2


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Show the errors that a user can mend as one message, and exit with status 1."""
    try:
        yield
    except (ValueError, OSError, ChapterError) as error:
        typer.echo(error if isinstance(error, ChapterError) else f"Error: {error}", err=True)
        raise typer.Exit(1) from None


def _require(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        source = str(project_dir()) if in_checkout() else "ccm-lib"
        raise UsageError(
            f"This command needs the extra '{extra}' ({missing[0]} is not installed). "
            f'Install it as you installed ccm-lib, for example: pip install "{source}[{extra}]"'
        )


def _pairs(option: Any) -> list[tuple[str, str]]:
    return [(name, value) for name, value in option or []]


def _describe(chapter: Chapter) -> str:
    lines = [f"{chapter.name}: {chapter.title}", "", "Parameters (-p NAME VALUE), with defaults:"]
    for parameter in chapter.parameters.values():
        lines.append(f"  {parameter.name} = {parameter.default!r}")
        lines += textwrap.wrap(
            parameter.meaning, 79, initial_indent=" " * 6, subsequent_indent=" " * 6
        )
    return "\n".join(lines if chapter.parameters else [lines[0], "", "It has no parameters."])


@app.callback()
def main() -> None:
    """Build the book on concept credible models, and run its chapters on your settings or data."""
    for name in ("CCM_DATA", "CCM_CACHE"):  # a kernel starts elsewhere than the user's shell
        if os.environ.get(name):
            os.environ[name] = str(Path(os.environ[name]).expanduser().resolve())


@app.command(cls=_PairCommand, add_help_option=False)
def run(
    context: typer.Context,
    chapter: Annotated[str, typer.Argument(metavar="CHAPTER", help="See ccm list.")] = "",
    parameter: Pairs = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Output folder. [default: runs/CHAPTER]")
    ] = None,
    record: Annotated[
        bool, typer.Option("--record", help="Compute, and keep the tables as the recorded run.")
    ] = False,
    record_as: Annotated[
        str, typer.Option(metavar="NAME", help="Like --record, beside the other records.")
    ] = "",
    check: Annotated[
        bool, typer.Option("--check", help="Compute, and fail if a value is off the record.")
    ] = False,
    show_help: Annotated[
        bool, typer.Option("--help", help="Show this, and the parameters of CHAPTER.")
    ] = False,
) -> None:
    """Run one chapter. Leaves the notebook, an HTML page and results.csv."""
    with _plain_errors():
        project = Project.find()
        if show_help:
            about = f"\n\n{_describe(project.chapter(chapter))}" if chapter else ""
            typer.echo(context.get_help() + about)
            return
        if not chapter:
            raise UsageError(f"Name a chapter: {', '.join(project.chapters())}.")
        source = project.chapter(chapter)
        values = convert_all(source.parameters, _pairs(parameter))
        record = record or bool(record_as)
        if record and check:
            raise UsageError("Give --record or --check, not both.")
        if (record or check) and "recompute" in source.parameters:
            values["recompute"] = True
        _require("book", "papermill", "jupyter_book")
        from ccm_lib.publish import running

        out = out or Path("runs") / source.name
        folder = running.record_folder(project, source, values, record_as) if record else None
        for kept in running.run_chapter(project, source, values, out):
            typer.echo(f"A file of yours was in the way. It is now {kept}")
        typer.echo(f"Wrote {out / source.name}.html")
        if folder:
            running.write_record(out, folder)
            typer.echo(f"Recorded in {folder}")
        if check:
            typer.echo(running.check_record(project, out))
