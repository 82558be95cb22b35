"""`torchrun -m gpt2zh.train`."""

from gpt2zh.cli import main

main("train")
