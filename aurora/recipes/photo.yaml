# For SLR photographs: the built-in U-Net, trained on with PolyU's real pairs. For research only.
fetch: {datasets: [polyu, polyu-full, cbsd432, photos, leaves-soft, cc15]}
prepare: {patch: 96, scales: [0.8], validation_patch: 128, validation_patches: 48}
model: {network: unet, options: {}, start_from: builtin}
mix:
  polyu: {source: polyu, weight: 2}
  polyu-full: {source: polyu-full, weight: 5}
  cbsd432: {source: cbsd432, weight: 2, vary: {zoom: [1, 2.5]}, noise: {kind: camera, strength: [4, 16], jpeg: 0.1}}
  photos: {source: photos, weight: 2, vary: {zoom: [1.2, 3.5]}, noise: {kind: camera, strength: [3, 14], jpeg: 0.1}}
  specks: {source: photos, weight: 2, vary: {zoom: [1.2, 3.5]}, noise: {kind: smoothed, strength: [3, 12], chroma: [0.25, 1], jpeg: 0.1}}
  soft: {source: leaves-soft, weight: 1, noise: {kind: camera, strength: [2.5, 12], jpeg: 0.1}}
optimizer: {lr: 0.0006}
tune: {enabled: false}
train:
  steps: 2500
  batch_size: 8
  patch: 80
  schedule: linear
  ema: 0.997
  validate_every: 500
