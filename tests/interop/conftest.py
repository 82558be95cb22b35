from tests.support.tokenizers import tokenizer_named  # noqa: F401
