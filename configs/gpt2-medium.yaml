# GPT-2 medium.
model: {arch: gpt2, n_layer: 24, n_head: 16, n_embd: 1024, block_size: 1024, dropout: 0.1}
train: {epochs: 1, global_batch_size: 512, precision: fp16, zero_stage: 2}
optim: {name: adamw, schedule: cosine}
