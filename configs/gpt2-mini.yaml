# GPT-2 at half the depth of the smallest original.
model: {arch: gpt2, n_layer: 6, n_head: 8, n_embd: 512, block_size: 512, dropout: 0.1}
train: {epochs: 1, global_batch_size: 64, precision: fp16, zero_stage: 2}
optim: {name: adamw, schedule: cosine}
