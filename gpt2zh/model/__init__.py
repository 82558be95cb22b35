"""The GPT, its loss and its single file."""
