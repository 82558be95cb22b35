"""The stages before training, inside a run's folder. Each is skipped while its manifest still holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpt2zh.corpus.clean import clean
from gpt2zh.corpus.read import find_files
from gpt2zh.corpus.report import REPORT
from gpt2zh.corpus.settings import CleanSettings, DuplicateSettings, RepeatedLineSettings
from gpt2zh.data.pack import pack
from gpt2zh.disk import checksum, replacing
from gpt2zh.errors import UserError
from gpt2zh.settings import flatten
from gpt2zh.stage import read_manifest
from gpt2zh.terminal import say
from gpt2zh.tokenizer.base import Tokenizer
from gpt2zh.tokenizer.store import SUBFOLDER, load_tokenizer, save_tokenizer
from gpt2zh.tokenizer.train import train_tokenizer
from gpt2zh.train.folder import RunFolder
from gpt2zh.workflows.sample import write_sample

CORPUS, DATA = "corpus", "data"
# The sample's documents share their sentences on purpose.
SAMPLE_CLEANING = CleanSettings(
    repeated_lines=RepeatedLineSettings(remove=False), duplicates=DuplicateSettings(near=False)
)


@dataclass(frozen=True)
class Preparation:
    """How the text is cleaned, and which tokenizer is used or trained."""

    cleaning: CleanSettings = field(default_factory=CleanSettings)
    tokenizer: Tokenizer | None = None
    tokenizer_kind: str | None = None
    vocab_size: int | None = None

    def __post_init__(self) -> None:
        if self.tokenizer and (self.tokenizer_kind or self.vocab_size):
            raise UserError(
                "--tokenizer-kind and --vocab-size are for training a new tokenizer. Drop them, or drop --tokenizer."
            )


def prepare(inputs: Sequence[str | Path], folder: RunFolder, preparation: Preparation) -> None:
    """Make the corpus, the tokenizer and the shards. The caller has claimed the folder."""
    corpus, tokenizer_folder = folder.path / CORPUS, folder.path / SUBFOLDER
    _reserve_stage_folders(folder)
    # By content, so that the files and the folder may move.
    contents = sorted(map(checksum, find_files(inputs, corpus)))
    if folder.has_saved():
        # Checkpoints depend on the tokenizer and the shards, so neither may be replaced.
        tokenizer = load_tokenizer(tokenizer_folder)
        _refuse_other_inputs(folder, contents)
        _refuse_other_settings(folder, preparation, tokenizer)
    else:
        folder.update_record(inputs=contents)
        report = clean(inputs, corpus, preparation.cleaning)
        say(f"Kept {report['kept']:,} of {report['read']:,} documents. The details are in {corpus / REPORT}.")
        tokenizer = _make_tokenizer(corpus, tokenizer_folder, preparation)
    shards = pack([corpus], tokenizer, folder.path / DATA)
    say(f"{shards['train']['tokens']:,} training tokens, with a vocabulary of {tokenizer.vocab_size:,}.")


def _make_tokenizer(corpus: Path, out: Path, preparation: Preparation) -> Tokenizer:
    if tokenizer := preparation.tokenizer:
        save_tokenizer(tokenizer, out)
    else:
        kind = preparation.tokenizer_kind or "sentencepiece"
        tokenizer = train_tokenizer([corpus], out, preparation.vocab_size, kind=kind)
    # As BERT's does. It makes no unknown token of them, so `pack` has nothing to warn of.
    if "\n" not in tokenizer.decode(tokenizer.encode("一\n二")):
        say("warning: the tokenizer drops line breaks, so the model will never write one.")
    return tokenizer


def _refuse_other_inputs(folder: RunFolder, contents: list[str]) -> None:
    if folder.record()["inputs"] != contents:
        raise UserError(
            f"{folder.path} holds a run that was trained on other files, or they have changed since. Give --out "
            f"a new folder, or continue on the old text: gpt2zh train --config {folder.path / 'config.yaml'}"
        )


def _refuse_other_settings(folder: RunFolder, wanted: Preparation, tokenizer: Tokenizer) -> None:
    """A setting may be left out when a run continues, but one that is given must not go unheeded."""
    cleaned_with = flatten(read_manifest(folder.path / CORPUS, "corpus")["settings"])
    cleaning = flatten(wanted.cleaning.model_dump(exclude_defaults=True))
    kind = read_manifest(folder.path / SUBFOLDER, "tokenizer")["settings"].get("kind")
    differs = {
        **{f"clean.{key}": value != cleaned_with.get(key) for key, value in cleaning.items()},
        "--tokenizer": wanted.tokenizer and wanted.tokenizer.fingerprint != tokenizer.fingerprint,
        "--tokenizer-kind": wanted.tokenizer_kind not in (None, kind),
        "--vocab-size": wanted.vocab_size not in (None, tokenizer.vocab_size),
    }
    if changed := [name for name, other in differs.items() if other]:
        raise UserError(
            f"The run in {folder.path} began with another {changed[0]}, which cannot change once it has a "
            "checkpoint. Leave that setting out to continue, or give --out a new folder."
        )


def _reserve_stage_folders(folder: RunFolder) -> None:
    """`inputs` in the run's record marks them as ours. Stages that someone made there by hand are not replaced."""
    if "inputs" in folder.record():
        return
    if held := next((name for name in (CORPUS, SUBFOLDER, DATA) if (folder.path / name).exists()), None):
        raise UserError(f"{folder.path} already holds something else ({held}). Give --out a new or empty folder.")
    folder.update_record(inputs=[])


def write_sample_into(folder: RunFolder) -> Path:
    """The bundled sample as a file of the run, which the caller has claimed."""
    file = folder.path / "sample.jsonl"
    if not file.exists():
        if folder.has_saved():
            raise UserError(f"{folder.path} holds a run that is not the demo. Give the demo another folder.")
        _reserve_stage_folders(folder)
        with replacing(file) as scratch:
            write_sample(scratch)
    return file


def prepare_sample(folder: RunFolder) -> None:
    with folder.claimed():
        prepare([write_sample_into(folder)], folder, Preparation(SAMPLE_CLEANING))
