# Generated fact checks with a planted shortcut, and a small new model. Nothing is downloaded.
model: {layers: 2, width: 32, heads: 4}
data:
  train: demo:train
  eval: {dev: demo:dev}
bias: {kind: synthetic, prevalence: 1.0, strength: 0.95, train: {max_steps: 100}}
method: {name: simreg, target: representations, direction: toward, weight: auto}
train: {epochs: 2, batch_size: 64, lr: 1e-3, dropout: 0, token_budget: 2048, seed: 0}
