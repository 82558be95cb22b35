"""The same as `gpt2zh pack`."""

from gpt2zh.cli import main

if __name__ == "__main__":
    main("pack")
