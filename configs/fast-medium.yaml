# The modern recipe at the size of GPT-2 medium.
model: {arch: modern, n_layer: 24, n_head: 8, n_embd: 1024, block_size: 1024}
train: {epochs: 1, global_batch_size: 256}
optim: {name: muon, schedule: wsd}
