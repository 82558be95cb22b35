"""The stages before training, inside a run's folder. Each is skipped while its manifest still holds."""

from collections.abc import Sequence
from pathlib import Path

from gpt2zh.corpus.clean import clean, stage_for
from gpt2zh.data.pack import pack
from gpt2zh.disk import replacing
from gpt2zh.errors import UserError
from gpt2zh.interop.sources import open_model
from gpt2zh.stage import kind_of, read_manifest
from gpt2zh.terminal import say
from gpt2zh.tokenizer.store import SUBFOLDER, load_tokenizer, save_tokenizer
from gpt2zh.tokenizer.train import train_tokenizer
from gpt2zh.train.folder import RunFolder
from gpt2zh.workflows.sample import write_sample

CORPUS, DATA = "corpus", "data"


def prepare(inputs: Sequence[str | Path], folder: RunFolder, init_from: str | None = None) -> None:
    """Make the folder's corpus, tokenizer and shards. The caller has claimed the folder."""
    corpus, tokenizer_folder = folder.path / CORPUS, folder.path / SUBFOLDER
    stage = stage_for(inputs, corpus)
    if folder.has_saved():
        # Checkpoints depend on the tokenizer and the shards, so neither may be replaced.
        if not kind_of(corpus) or read_manifest(corpus, "corpus")["inputs"] != stage.inputs:
            raise UserError(
                f"{folder.path} holds a run that was trained on other files, or they have changed since. "
                "Give --out a new folder."
            )
        tokenizer = load_tokenizer(tokenizer_folder)
    else:
        folder.update_record()
        report = clean(inputs, corpus)
        say(f"Kept {report['kept']:,} of {report['read']:,} documents; {corpus / 'report.json'} says why.")
        if init_from:
            tokenizer = open_model(Path(init_from).expanduser()).tokenizer
            save_tokenizer(tokenizer, tokenizer_folder)
        else:
            tokenizer = train_tokenizer([corpus], tokenizer_folder)
    shards = pack([corpus], tokenizer, folder.path / DATA)
    say(f"{shards['train']['tokens']:,} training tokens, with a vocabulary of {tokenizer.vocab_size:,}.")


def write_sample_into(folder: RunFolder) -> Path:
    """The bundled sample as a file of the run, which the caller has claimed."""
    file = folder.path / "sample.jsonl"
    if not file.exists():
        if folder.has_saved():
            raise UserError(f"{folder.path} holds a run that is not the demo. Give the demo another folder.")
        folder.update_record()
        with replacing(file) as scratch:
            write_sample(scratch)
    return file


def prepare_sample(folder: RunFolder) -> None:
    with folder.claimed():
        prepare([write_sample_into(folder)], folder)
