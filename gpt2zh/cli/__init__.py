"""The command line: arguments and printing. Commands import late, so that help is instant."""

import io
import re
import sys
from pathlib import Path

import typer

from gpt2zh.cli import (
    clean,
    convert,
    demo,
    doctor,
    evaluate,
    export,
    generate,
    pack,
    plan,
    preview,
    report,
    run,
    tokenizer,
    train,
)
from gpt2zh.errors import UserError, explain
from gpt2zh.terminal import say

app = typer.Typer(
    help="Pretrain Chinese GPT models, from raw text to one model file.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
tokenizer_app = typer.Typer(help="Train, compare or export tokenizers.", no_args_is_help=True)
for subcommand in (tokenizer.train, tokenizer.compare, tokenizer.export):
    tokenizer_app.command()(subcommand)
app.add_typer(tokenizer_app, name="tokenizer")
for command in (
    demo.demo,
    run.run,
    preview.preview,
    clean.clean,
    pack.pack,
    train.train,
    report.report,
    convert.convert,
    generate.generate,
    export.export,
    plan.plan,
    doctor.doctor,
):
    app.command()(command)
app.command("eval")(evaluate.evaluate)


def _with_home(argument: str) -> str:
    """A shell leaves the ~ in `--out=~/path`, and a folder named ~ is a trap for whoever deletes it."""
    return re.sub(r"^(--[\w-]+=)?~(?=/)", lambda match: f"{match[1] or ''}{Path.home()}", argument)


def main(*command: str) -> None:
    """Run the command line, with `command` before the process's own arguments."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app([*command, *map(_with_home, sys.argv[1:])], prog_name="gpt2zh")
    except (UserError, OSError) as error:
        say(f"error: {explain(error)}")
        sys.exit(1)
