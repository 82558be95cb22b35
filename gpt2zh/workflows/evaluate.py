"""The checks of `gpt2zh eval`. Each one's input is opened before any of them runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpt2zh.corpus.document import Document
from gpt2zh.corpus.read import Reader, ReadSettings, find_files
from gpt2zh.data.mixture import Mixture
from gpt2zh.errors import UserError
from gpt2zh.inference.memorisation import longest_stretches
from gpt2zh.inference.pairs import pair_accuracy, read_pairs
from gpt2zh.inference.perplexity import perplexity, to_score
from gpt2zh.inference.prompts import read_prompts
from gpt2zh.inference.runner import Runner, within_gpu_memory
from gpt2zh.inference.sampling import Sampling
from gpt2zh.interop.sources import open_model
from gpt2zh.settings import read_yaml
from gpt2zh.stage import RUN_RECORD
from gpt2zh.terminal import Progress, say
from gpt2zh.train.config import make_config
from gpt2zh.workflows.prepare import DATA


@dataclass(frozen=True)
class Checks:
    corpus: Sequence[str]
    reading: ReadSettings
    stride: int | None
    limit: int | None
    pairs: Path | None
    trained_on: str | None
    prompts: Path | None
    samples: int


@within_gpu_memory()
def evaluate(source: str, checks: Checks, precision: str) -> dict[str, Any]:
    if not (checks.corpus or checks.pairs or checks.trained_on):
        raise UserError("There is nothing to score. Name text after the model, or give --pairs or --memorisation.")
    if checks.prompts and not checks.trained_on:
        raise UserError("--prompts is for the memorisation check. Give --memorisation too.")
    files = find_files(checks.corpus) if checks.corpus else []
    pairs = read_pairs(checks.pairs) if checks.pairs else []
    data = _training_data(checks.trained_on) if checks.trained_on else None
    prompts = read_prompts(checks.prompts) if checks.prompts else [""]
    model = Runner(open_model(source), precision)
    if data and data.tokenizer.pieces() != model.tokenizer.pieces():
        raise UserError(
            f"{checks.trained_on} was packed with another tokenizer than the model's. Give the data that it was "
            f"trained on, or pack the text for it: gpt2zh pack TEXT --tokenizer {source} --out DIR"
        )

    results: dict[str, Any] = {}
    if files:
        results = _text_scores(model, Reader(files, checks.reading), checks.stride, checks.limit)
    if pairs:
        results["pairs"] = pair_accuracy(model, pairs)
    if data:
        results["memorisation"] = _memorisation(model, data, prompts, checks.samples)
    return results


def _text_scores(model: Runner, reader: Reader, stride: int | None, limit: int | None) -> dict[str, Any]:
    # Reading takes no time beside scoring. A first pass shows what is wrong with the files, and how much is to do.
    documents: Iterable[Document] = to_score(reader.documents("read"), limit)
    if limit:
        documents = list(documents)
    characters = sum(len(document.text) for document in documents)
    if not limit:
        documents = to_score((document for _, in_file in reader.each_file() for document in in_file), None)
    with Progress("eval", characters) as progress:
        results = perplexity(model, documents, stride, progress.update)
    if not results["comparable"]:
        say(
            f"warning: the tokenizer hides text from the model: {results['unknown_tokens']:,} tokens are unknown, "
            f"and {results['changed_documents']:,} of {results['documents']:,} documents come back changed. "
            "So bits per byte and per character are too low to compare with another tokenizer's."
        )
    return results


def _training_data(path: str) -> Mixture:
    """Packed folders as `data.path` takes them, or a run, which knows its own."""
    run = Path(path)
    if not (run / RUN_RECORD).is_file():
        return Mixture(path)
    own = run / DATA
    return Mixture(own if own.is_dir() else make_config(read_yaml(run / "config.yaml")).data.path or "")


def _memorisation(model: Runner, data: Mixture, prompts: list[str], samples: int) -> dict[str, Any]:
    repeated = [prompts[number % len(prompts)] for number in range(max(samples, len(prompts)))]
    rows = []
    with Progress("generate", len(repeated)) as progress:
        for row in model.complete(repeated, Sampling(seed=0)):
            rows.append(row)
            progress.update(len(rows))
    # Encoded anew, since a model may spell a text in other tokens than the shards have for it.
    encoded = model.tokenizer.encode_batch([row.text for row in rows])
    found = longest_stretches(encoded, [source.train for source in data.sources])
    stretches: list[dict[str, Any]] = []
    for row, ids, stretch in zip(rows, encoded, found, strict=True):
        if stretch.tokens:
            text = model.tokenizer.decode(ids[stretch.start_in_sample :][: stretch.tokens]).strip("\ufffd")
            where = {"source": data.sources[stretch.stream].name, "position": stretch.start_in_stream}
            stretches.append(
                {"characters": len(text), "tokens": stretch.tokens, "text": text, "prompt": row.prompt} | where
            )
    stretches.sort(key=lambda stretch: -stretch["characters"])
    return {"samples": len(rows), "characters": sum(len(row.text) for row in rows), "stretches": stretches}
