# The third and last run for the built-in U-Net, with more grey. It starts from first.safetensors.
extends: builtin-finish
amend_mix:
  grey-white: {weight: 34}
  grey-leaves: {weight: 6}
  raw: {weight: 22}
  raw-soft: {weight: 12}
optimizer: {lr: 0.001}
train: {steps: 14000, ema: 0.998, validate_every: 14000, seed: 2}
