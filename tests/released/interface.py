"""The public interface of the code as it is now, a name a line."""

import inspect
import tomllib
from dataclasses import fields
from enum import EnumType
from typing import Literal, get_args, get_origin, get_type_hints

from typer.main import get_command

import gpt2zh
from gpt2zh.cli import app
from gpt2zh.corpus.settings import CleanSettings
from gpt2zh.inference.sampling import Sampling
from gpt2zh.settings import Settings
from gpt2zh.train.config import Config, presets
from tests.support.runs import ROOT


def commands(name="gpt2zh", command=None):
    """Every command and group, by the words that call it."""
    command = command or get_command(app)
    found = {name: command}
    for word, below in getattr(command, "commands", {}).items():
        found |= commands(f"{name} {word}", below)
    return found


def public_interface(model_file):
    """`model_file` is opened to see what `gpt2zh.load` and `gpt2zh.load_tokenizer` return."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    scripts = [ROOT / "train_ddp.py", *ROOT.glob("tools/*.py"), *ROOT.glob("launch/*.sh")]
    return sorted(
        {
            *_command_lines(),
            *_setting_lines(Config, "setting "),
            *_setting_lines(CleanSettings, "cleaning setting "),
            *(f"preset {name}" for name in presets()),
            *(f"script {script.relative_to(ROOT)}" for script in scripts if script.exists()),
            *(f"extra {name}" for name in project["optional-dependencies"] if name not in ("dev", "bench")),
            *_python_lines(gpt2zh.load(model_file), gpt2zh.load_tokenizer(model_file)),
        }
    )


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    if isinstance(annotation, EnumType):
        return [member.value for member in annotation]
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _command_lines():
    for name, command in commands().items():
        yield f"command {name}"
        for parameter in command.params:
            annotation = get_type_hints(inspect.unwrap(command.callback))[parameter.name]
            for flag in [*parameter.opts, *parameter.secondary_opts]:
                if flag.startswith("-"):
                    yield f"command {name} {flag}"
                    yield from (f"command {name} {flag} {choice}" for choice in _choices(annotation))


def _setting_lines(section, prefix):
    for key, field in section.model_fields.items():
        if isinstance(field.default, Settings):
            yield from _setting_lines(type(field.default), f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"
            yield from (f"{prefix}{key}={choice}" for choice in _choices(field.annotation))


def _python_lines(model, tokenizer):
    owners = [
        ("gpt2zh", gpt2zh, gpt2zh.__all__),
        ("model", model, dir(model)),
        ("model.tokenizer", model.tokenizer, dir(model.tokenizer)),
        ("tokenizer", tokenizer, dir(tokenizer)),
    ]
    for label, owner, names in owners:
        for name in (name for name in names if not name.startswith("_")):
            yield f"python {label}.{name}"
            if inspect.isroutine(function := getattr(owner, name)):
                yield from (f"python {label}.{name}({parameter})" for parameter in _parameters(function))


def _parameters(function):
    """With its place, where a caller may give it by place."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values(), 1):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from (f"{option.name}=" for option in fields(Sampling))
            continue
        yield f"{parameter.name}="
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"argument {place}: {parameter.name}"
