model:
  arch: modern
  n_layer: 2
  n_head: 4
  n_embd: 128
  block_size: 128
train:
  steps: 43
  epochs: null
  global_batch_size: 24
optim:
  name: muon
  schedule: wsd
eval:
  every: 100
