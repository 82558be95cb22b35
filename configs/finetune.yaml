# Goes on from the model that `train.init_from` names, with that model's shape and context.
model: {dropout: 0.1}
train: {epochs: 3, global_batch_size: 16}
optim: {name: adamw, schedule: cosine}
eval: {every: 100}
