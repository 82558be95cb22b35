# Go on from the model that train.init_from names. It sets the shape, and the derived rates are lower with it.
model: {dropout: 0.1}
train: {epochs: 3, global_batch_size: 16}
optim: {name: adamw, schedule: cosine}
eval: {every: 100}
