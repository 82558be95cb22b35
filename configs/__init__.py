"""The presets. This folder is installed as gpt2zh.presets."""
