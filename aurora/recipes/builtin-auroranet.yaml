# Trains the built-in AuroraNet on, with the U-Net's mix. It starts from first.safetensors.
extends: builtin-finish
fetch:
  datasets: [photos, leaves, leaves-soft, leaves-fine, leaves-busy, stars, print, cells, polyu, polyu-full]
model: {network: auroranet}
amend_mix:
  # Grey is new to those weights.
  grey-white: {weight: 16}
  grey-cells: {weight: 12}
  # It sees too little of a picture to tell specks from texture, and so would smooth both.
  specks: {weight: 4}
  specks-leaves: {weight: 4}
  clean: {weight: 9}
  clean-fine: {weight: 6}
  clean-busy: {source: leaves-busy, weight: 8, noise: {kind: gaussian, sigma: 0}}
optimizer: {lr: 0.001}
train: {steps: 1800, patch: 44, freeze_norm_after: 0.0, ema: 0.995, validate_every: 1800}
compute: {workers: 1}
