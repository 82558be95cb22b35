# GPT-2 small.
model: {arch: gpt2, n_layer: 12, n_head: 12, n_embd: 768, block_size: 1024, dropout: 0.1}
train: {epochs: 1, global_batch_size: 256, precision: fp16, zero_stage: 2}
optim: {name: adamw, schedule: cosine}
