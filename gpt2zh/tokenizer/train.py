"""Train a tokenizer on a corpus."""

from collections.abc import Sequence
from pathlib import Path

from gpt2zh.corpus.read import find_files, read_texts
from gpt2zh.stage import Stage, describe_inputs
from gpt2zh.tokenizer.base import Tokenizer
from gpt2zh.tokenizer.sentencepiece import train_sentencepiece
from gpt2zh.tokenizer.store import load_tokenizer, write_tokenizer


def train_tokenizer(corpus: Sequence[str | Path], out: Path, vocab_size: int | None = None) -> Tokenizer:
    """Train into `out`, unless it already holds just that."""
    files = find_files(corpus)
    stage = Stage("tokenizer", out, describe_inputs(files), {"vocab_size": vocab_size})
    if not stage.is_current():
        with stage.writing() as (folder, results):
            texts = list(read_texts(files, "read"))
            tokenizer = train_sentencepiece(texts, vocab_size or 32000, exact=vocab_size is not None)
            results.update(write_tokenizer(tokenizer, folder))
    return load_tokenizer(out)
