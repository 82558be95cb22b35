"""The stages before training, inside a run's folder. Each is skipped while its manifest still holds."""

from collections.abc import Sequence
from pathlib import Path

from gpt2zh.corpus.clean import clean
from gpt2zh.corpus.read import find_files
from gpt2zh.corpus.settings import CleanSettings, DuplicateSettings, RepeatedLineSettings
from gpt2zh.data.pack import pack
from gpt2zh.disk import checksum, replacing
from gpt2zh.errors import UserError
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


def prepare(
    inputs: Sequence[str | Path],
    folder: RunFolder,
    tokenizer: Tokenizer | None = None,
    cleaning: CleanSettings | None = None,
) -> None:
    """Make the corpus, the tokenizer unless one is given, and the shards. The caller has claimed the folder."""
    corpus, tokenizer_folder = folder.path / CORPUS, folder.path / SUBFOLDER
    _take_for_stages(folder)
    files = find_files(inputs, corpus)
    # By content, so that the files and the folder may move.
    contents = sorted(map(checksum, files))
    if folder.has_saved():
        # Checkpoints depend on the tokenizer and the shards, so neither may be replaced.
        if folder.record()["inputs"] != contents:
            raise UserError(
                f"{folder.path} holds a run that was trained on other files, or they have changed since. Give --out "
                f"a new folder, or continue on the old text: gpt2zh train --config {folder.path / 'config.yaml'}"
            )
        tokenizer = load_tokenizer(tokenizer_folder)
    else:
        folder.update_record(inputs=contents)
        report = clean(inputs, corpus, cleaning)
        say(f"Kept {report['kept']:,} of {report['read']:,} documents; {corpus / 'report.json'} says why.")
        if tokenizer:
            save_tokenizer(tokenizer, tokenizer_folder)
        else:
            tokenizer = train_tokenizer([corpus], tokenizer_folder)
    shards = pack([corpus], tokenizer, folder.path / DATA)
    say(f"{shards['train']['tokens']:,} training tokens, with a vocabulary of {tokenizer.vocab_size:,}.")


def _take_for_stages(folder: RunFolder) -> None:
    """Stages that someone made there by hand, and a run on them, are not ours to replace."""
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
        _take_for_stages(folder)
        with replacing(file) as scratch:
            write_sample(scratch)
    return file


def prepare_sample(folder: RunFolder) -> None:
    with folder.claimed():
        prepare([write_sample_into(folder)], folder, cleaning=SAMPLE_CLEANING)
