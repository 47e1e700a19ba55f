# Trains the built-in model that needs no value range further, on one CPU core. See the model card.
extends: builtin-equivariant
fetch:
  datasets: [photos, leaves, stars, cells]
prepare: {patch: 96, scales: [0.7], validation_patch: 64, validation_patches: 2}
amend_mix:
  busy: {source: leaves}
  clean-fine: {source: leaves}
  clean-print: null
optimizer: {lr: 0.0007}
train: {steps: 1500, batch_size: 6, patch: 64, schedule: linear, warmup_steps: 20, ema: 0.99, precision: fp32}
