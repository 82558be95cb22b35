# The modern recipe at the size of GPT-2 small.
model: {arch: modern, n_layer: 12, n_head: 6, n_embd: 768, block_size: 1024}
train: {epochs: 1, global_batch_size: 128}
optim: {name: muon, schedule: wsd}
