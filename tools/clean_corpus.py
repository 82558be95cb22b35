"""The same as `gpt2zh clean`."""

from gpt2zh.cli import main

if __name__ == "__main__":
    main("clean")
