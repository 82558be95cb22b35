"""The presets. This folder is installed as gpt2zh.presets. Each file's first line describes it in docs/config.md."""
