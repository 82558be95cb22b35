"""The same as `gpt2zh tokenizer train`."""

from gpt2zh.cli import main

if __name__ == "__main__":
    main("tokenizer", "train")
