# GPT-2 XL.
model: {arch: gpt2, n_layer: 48, n_head: 25, n_embd: 1600, block_size: 1024, dropout: 0.1}
train: {epochs: 1, global_batch_size: 512, precision: fp16, zero_stage: 2}
optim: {name: adamw, schedule: cosine}
