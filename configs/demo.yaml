# A model small enough to learn the bundled sample in a minute on a laptop.
model: {arch: modern, n_layer: 2, n_head: 4, n_embd: 128, block_size: 128}
# 24 divides among 1, 2, 3, 4, 6 or 8 ranks.
train: {steps: 200, global_batch_size: 24}
optim: {name: muon, schedule: wsd}
eval: {every: 100}
