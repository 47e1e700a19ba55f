# Teaches the fast U-Net what train.teacher makes of your noisy pictures in data/noisy.
extends: noisy-only
model: {network: unet}
tune: {enabled: false}
train: {teacher: builtin, teacher_ensemble: true, batch_size: 8, validate_every: 100}
