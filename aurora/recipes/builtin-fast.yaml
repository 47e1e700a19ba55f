# Distills the built-in U-Net into one with 37% of its arithmetic. It needs a GPU.
# It has not been run in full, and no such weights are shipped.
extends: builtin-gpu
model: {options: {widths: [32, 64, 96], blocks: [1, 2, 3]}, start_from: null}
optimizer: {lr: 0.003}
train: {steps: 30000, patch: 96, validate_every: 30000, seed: 4, teacher: builtin, teacher_ensemble: true}
