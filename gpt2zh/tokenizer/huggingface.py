"""Whatever the `tokenizers` library runs, stored as its tokenizer.json."""

import json
import re
from collections.abc import Sequence
from typing import Any, Self

import tokenizers
from tokenizers import AddedToken, processors

from gpt2zh.tokenizer.base import Tokenizer

END = "<|endoftext|>"
# Stored tokenizers rely on this order, so names are only ever appended.
_END_NAMES = ("[SEP]", END, "</s>", "<|end_of_text|>", "<eos>", "[EOS]", "<eod>")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class HuggingFaceTokenizer(Tokenizer):
    kind = "huggingface"
    file_name = "tokenizer.json"

    def __init__(self, model: bytes) -> None:
        super().__init__(model)
        self._backend = parse(model.decode())
        self._backend.encode_special_tokens = True
        self._spec = json.loads(model)
        vocabulary = self._backend.get_vocab()
        self.vocab_size = max(vocabulary.values(), default=0) + 1
        if self.vocab_size > 2 * len(vocabulary) + 1000:
            raise ValueError(f"it has {len(vocabulary):,} pieces, and ids up to {self.vocab_size - 1:,}")
        self._names = [""] * self.vocab_size
        for name, token in vocabulary.items():
            self._names[token] = name
        start, end = _roles(self._backend)
        if end is None:
            raise ValueError("it has no token to end a document with")
        self.start_id, self.eos_id = vocabulary[start or end], vocabulary[end]
        self.unk_id = self._spec["model"].get("unk_id", vocabulary.get(self._spec["model"].get("unk_token")))
        self._added = self._backend.get_added_tokens_decoder()
        self._special = {token for token, added in self._added.items() if added.special}
        self._special |= {token for token, name in enumerate(self._names) if self._is_filler(name)}
        self._special |= {self.unk_id} if self.unk_id is not None else set()
        self.unused_ids = tuple(sorted(self._special - {self.eos_id}))

    @classmethod
    def of(cls, backend: tokenizers.Tokenizer, start: str | None = None, end: str | None = None) -> Self:
        """Adopt `backend`. `start` and `end` name the tokens around a document, where they are known."""
        backend.no_padding()
        backend.no_truncation()
        if getattr(backend.model, "dropout", None):
            backend.model.dropout = None
        usual_start, usual_end = _roles(backend)
        end = end or usual_end or END
        start = start or usual_start or end
        # A newline may stand before a document, and is still text.
        special = [name for name in dict.fromkeys([end, start]) if not name.isspace()]
        backend.add_special_tokens([AddedToken(name, normalized=False) for name in special])
        backend.post_processor = None
        usual_start, usual_end = _roles(backend)
        if (start, end) != (usual_start or usual_end, usual_end):
            # The one place in a tokenizer.json that can say which tokens these are.
            backend.post_processor = processors.TemplateProcessing(
                single=["start", "$A", "end"],
                special_tokens=[
                    {"id": role, "ids": [backend.token_to_id(name)], "tokens": [name]}
                    for role, name in [("start", start), ("end", end)]
                ],
            )
        return cls(backend.to_str().encode())

    def _is_filler(self, name: str) -> bool:
        """Whether this entry only takes up an id, and stands for no text."""
        return not name

    def _encode_batch(self, texts: list[str], threaded: bool) -> list[list[int]]:
        # A batch of one stays on this thread, and unlike `encode` tracks no offsets.
        batches = [texts] if threaded else ([text] for text in texts)
        encode = self._backend.encode_batch_fast
        return [encoding.ids for batch in batches for encoding in encode(batch, add_special_tokens=False)]

    def _decode(self, ids: list[int]) -> str:
        shown = [token for token in ids if token == self.unk_id or token not in self._special]
        return self._backend.decode(shown, skip_special_tokens=False)

    def pieces(self) -> list[bytes]:
        pieces = self._spell(self._names)
        for token, added in self._added.items():
            pieces[token] = added.content.encode()
        for token in self._special:
            pieces[token] = b""
        return pieces

    def _spell(self, names: list[str]) -> list[bytes]:
        """The UTF-8 that each entry of the vocabulary stands for."""
        model = self._spec["model"]
        if "▁" in json.dumps([self._spec[part] for part in ("pre_tokenizer", "decoder")], ensure_ascii=False):
            names = [name.replace("▁", " ") for name in names]
        if prefix := model.get("continuing_subword_prefix"):
            names = [name.removeprefix(prefix) or name for name in names]
        if suffix := model.get("end_of_word_suffix"):
            names = [name.replace(suffix, " ") for name in names]
        return [
            bytes.fromhex(byte[1]) if model.get("byte_fallback") and (byte := _BYTE.fullmatch(name)) else name.encode()
            for name in names
        ]

    def token_names(self) -> list[str]:
        return list(self._names)

    def to_tokenizer_json(self) -> str:
        return json.dumps({**self._spec, "post_processor": None}, ensure_ascii=False)


def parse(spec: str | dict[str, Any]) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_str(spec if isinstance(spec, str) else json.dumps(spec))
    except Exception as error:  # The library raises nothing narrower.
        raise ValueError(str(error)) from None


def merges_by_rank(ranked: Sequence[str]) -> list[tuple[str, str]]:
    """The merges of a BPE that joins whichever neighbours make the earliest of `ranked`: every split of each."""
    known = set(ranked)
    splits = ((piece[:cut], piece[cut:]) for piece in ranked for cut in range(1, len(piece)))
    return [(left, right) for left, right in splits if left in known and right in known]


def _roles(backend: tokenizers.Tokenizer) -> tuple[str | None, str | None]:
    """The tokens before and after a document: those that the template adds, or else those of the usual names."""
    added: list[str] = backend.post_processor.process(_one_word()).tokens if backend.post_processor else [""]
    usual_end = next((name for name in _END_NAMES if backend.token_to_id(name) is not None), None)
    usual_start = "[CLS]" if usual_end == "[SEP]" and backend.token_to_id("[CLS]") is not None else None
    return added[0] or usual_start, added[-1] or usual_end


def _one_word() -> tokenizers.Encoding:
    """An encoding to try a template on. Its one token has no name, which tells it from those that are added."""
    return tokenizers.Tokenizer(tokenizers.models.WordLevel({"": 0}, "")).encode("a")
