"""Pretrain Chinese GPT models, from raw text to one model file."""
