"""A tokenizer in GGUF. llama.cpp has its own code for each kind, so only those that it cuts as we do are written."""

import json
from typing import Any

from sentencepiece.sentencepiece_model_pb2 import TrainerSpec

from gpt2zh.errors import UserError
from gpt2zh.tokenizer.base import Tokenizer
from gpt2zh.tokenizer.sentencepiece import SentencePieceTokenizer
from gpt2zh.tokenizer.sentencepiece_json import Piece, piece_name


def add_vocabulary(writer: Any, tokenizer: Tokenizer) -> None:
    if isinstance(tokenizer, SentencePieceTokenizer):
        _add_sentencepiece(writer, tokenizer.proto)
    elif tokenizer.kind == "bytebpe":
        _add_byte_bpe(writer, tokenizer)
    else:
        raise _refused(tokenizer.kind, "it has no code that follows this tokenizer's rules")
    writer.add_bos_token_id(tokenizer.start_id)
    writer.add_eos_token_id(tokenizer.eos_id)
    if tokenizer.unk_id is not None:
        writer.add_unk_token_id(tokenizer.unk_id)
    # Like our `encode`, it adds no token.
    writer.add_add_bos_token(False)
    writer.add_add_eos_token(False)


def _add_sentencepiece(writer: Any, proto: Any) -> None:
    spec, rules = proto.trainer_spec, proto.normalizer_spec
    name = f"sentencepiece {TrainerSpec.ModelType.Name(spec.model_type).lower()}"
    has_symbols = any(piece.type == Piece.USER_DEFINED for piece in proto.pieces)
    if spec.model_type not in (TrainerSpec.BPE, TrainerSpec.CHAR):
        raise _refused(name, "it can spell rare characters in bytes only with BPE")
    if not spec.byte_fallback:
        raise _refused(name, "without byte fallback, it fails on the first unknown character")
    if rules.precompiled_charsmap or rules.remove_extra_whitespaces or spec.treat_whitespace_as_suffix:
        raise _refused(name, "it would not normalize the text as this tokenizer does")
    if rules.add_dummy_prefix and has_symbols:
        raise _refused(name, "it would put a space after each user-defined symbol")
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    # It looks for user-defined symbols before it turns spaces into marks.
    writer.add_token_list([piece_name(p) if p.type == Piece.USER_DEFINED else p.piece for p in proto.pieces])
    writer.add_token_scores([piece.score for piece in proto.pieces])
    # GGUF took its numbers for the types of token from SentencePiece.
    writer.add_token_types([piece.type for piece in proto.pieces])
    writer.add_add_space_prefix(rules.add_dummy_prefix)


def _add_byte_bpe(writer: Any, tokenizer: Tokenizer) -> None:
    spec = json.loads(tokenizer.to_tokenizer_json())
    split, names = spec["pre_tokenizer"] or {}, tokenizer.token_names()
    as_gpt2 = split.get("type") == "ByteLevel" and split["use_regex"] and not split["add_prefix_space"]
    if spec["normalizer"] or not as_gpt2 or spec["model"]["end_of_word_suffix"]:
        raise _refused(tokenizer.kind, "this one does not split text into words as GPT-2's does")
    types = {token["id"]: Piece.USER_DEFINED for token in spec["added_tokens"]}
    types |= dict.fromkeys([tokenizer.eos_id, *tokenizer.unused_ids], Piece.CONTROL)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([name or f"[unused {token}]" for token, name in enumerate(names)])
    writer.add_token_types([types.get(token, Piece.NORMAL) for token in range(len(names))])
    writer.add_token_merges([" ".join(pair) for pair in spec["model"]["merges"]])


def _refused(name: str, reason: str) -> UserError:
    return UserError(
        f"llama.cpp cannot give the ids of this model's {name} tokenizer: {reason}. "
        "Use --format hf, or train with the default tokenizer."
    )
