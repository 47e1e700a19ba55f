# Learns from noisy pictures alone, even a single one, in data/noisy. Minutes; see docs/microscopy.md.
fetch:
  datasets: []
  folders:
    noisy: {noisy: data/noisy}
  validation_share: 0.125
prepare: {channels: auto, patch: 96, scales: [1.0], validation_patch: 96}
model: {network: equivariant, options: {}, start_from: builtin}
mix:
  noisy: {source: noisy, weight: 1}
optimizer: {lr: 0.0005}
tune: {trials: 3, steps: 40, first_check: 40, lr: [0.0002, 0.001], alpha: null, beta: null}
train:
  steps: 400
  batch_size: 4
  patch: 64
  schedule: hold
  warmup_steps: 10
  ema: 0.98
  validate_every: 50
