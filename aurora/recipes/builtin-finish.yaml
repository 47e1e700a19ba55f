# The second run for the built-in U-Net: larger patches, and the specks that cameras leave.
# It starts from the result of the recipe builtin, as first.safetensors: see the model card.
extends: builtin
model: {start_from: first.safetensors}
amend_mix:
  specks: {source: photos, weight: 12, vary: {zoom: [1.3, 4.5], exposure: [0.4, 1.2]}, noise: {kind: smoothed}}
  specks-soft: {source: leaves-soft, weight: 12, noise: {kind: smoothed}}
  specks-leaves: {source: leaves, weight: 9, vary: {zoom: [1, 2]}, noise: {kind: smoothed}}
  specks-dark: {source: leaves-soft, weight: 3, vary: {exposure: [0.05, 0.5]}, noise: {kind: smoothed}}
  smoothed: null
  smoothed-leaves: null
  smoothed-soft: {weight: 6}
  raw: {weight: 16}
  raw-soft: {weight: 9}
  grey-white: {weight: 10}
  print: null
  clean-print: {source: print, weight: 3, vary: {gamma: [1, 3], exposure: [1, 2]}, noise: {kind: poisson-gaussian, shot: 0, read: [0, 6]}}
  clean-grey: null
  clean: {weight: 3}
optimizer: {lr: 0.0008}
train: {steps: 4500, patch: 96, schedule: linear, warmup_steps: 50, ema: 0.997, validate_every: 4500, seed: 1}
