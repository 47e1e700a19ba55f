# Trains the built-in model that needs no value range further, on a GPU. See the model card.
fetch:
  datasets: [photos, leaves, leaves-fine, stars, print, cells]
prepare: {patch: 128, scales: [1.0, 0.6], validation_patch: 128, validation_patches: 4}
model: {network: equivariant, options: {}, start_from: builtin}
mix:
  # One channel, Gaussian noise.
  white: {source: photos, weight: 17, vary: {grey: true}, noise: {kind: detector, shot: 0, sigma: [12, 50], analog: 0, structures: 0.04}}
  white-leaves: {source: leaves, weight: 4, vary: {grey: true, zoom: [1, 1.5]}, noise: {kind: detector, shot: 0, sigma: [3, 60], analog: 0.2}}
  white-weak: {source: photos, weight: 5, vary: {grey: true, zoom: [1, 1.5]}, noise: {kind: detector, shot: 0, sigma: [1.5, 15], analog: 0.2}}
  white-smooth: {source: leaves, weight: 5, vary: {grey: true, zoom: [1.5, 14]}, noise: {kind: detector, shot: 0, sigma: [1, 300], analog: 0.2, structures: 0.45}}
  # One channel, from 0.05 to 45,000 photons at white.
  cells: {source: cells, weight: 14, vary: {grey: true, zoom: [1, 1.4]}, noise: {kind: detector, shot: [8, 90], analog: 0.9, structures: 0.08}}
  cells-wide: {source: cells, weight: 6, vary: {grey: true, zoom: [1, 4]}, noise: {kind: detector, shot: [2.5, 300], analog: 0.4, structures: 0.35}}
  cells-bright: {source: cells, weight: 4, vary: {grey: true, zoom: [1.05, 3]}, noise: {kind: detector, shot: [1.2, 7], analog: 0.3}}
  busy: {source: leaves-fine, weight: 3, vary: {grey: true, zoom: [1, 2], gamma: [1.5, 3.5]}, noise: {kind: detector, shot: [6, 90], structures: 0.1}}
  photons: {source: photos, weight: 6, vary: {grey: true, zoom: [1, 2.5], gamma: [1, 3]}, noise: {kind: detector, shot: [2.5, 150]}}
  counts: {source: leaves, weight: 4, vary: {grey: true, zoom: [1.5, 16], gamma: [1, 2]}, noise: {kind: detector, shot: [80, 1100], analog: 0.2}}
  stars: {source: stars, weight: 2, vary: {grey: true, gamma: [1, 2.2]}, noise: {kind: detector, shot: [2, 50], sigma: [0.5, 8], structures: 0.4}}
  camera-grey: {source: photos, weight: 1, vary: {grey: true, zoom: [1, 4]}, noise: {kind: camera, strength: [3, 25], jpeg: 0}}
  # Linear color: developed RAW files, renderings and dyes.
  raw: {source: photos, weight: 11, vary: {zoom: [1, 3.5], gamma: [1.5, 2.4]}, noise: {kind: detector, shot: [2, 60], analog: 1, mosaic: 1, structures: 0.15}}
  raw-soft: {source: leaves, weight: 4, vary: {zoom: [1.5, 10], gamma: [1, 2.4]}, noise: {kind: detector, shot: [2, 80], analog: 1, mosaic: 1}}
  color: {source: photos, weight: 4, vary: {zoom: [1, 2], gamma: [1, 2.4]}, noise: {kind: detector, shot: [2, 100], sigma: [0.5, 40], analog: 0.3}}
  color-leaves: {source: leaves, weight: 4, vary: {zoom: [1, 14]}, noise: {kind: detector, shot: 0, sigma: [1, 150], analog: 0.2, structures: 0.5}}
  dyes: {source: cells, weight: 3, vary: {zoom: [1, 3]}, noise: {kind: detector, shot: [3, 500], analog: 0.5, structures: 0.3}}
  camera: {source: photos, weight: 2, vary: {zoom: [1.2, 4]}, noise: {kind: camera, strength: [3, 20], jpeg: 0}}
  # Images whose detail is far stronger than their noise, and must stay as it is.
  clean: {source: photos, weight: 4, vary: {grey: true}, noise: {kind: detector, shot: 0, sigma: [0.3, 1.5], analog: 0, structures: 0.1}}
  clean-color: {source: photos, weight: 2, noise: {kind: detector, shot: 0, sigma: [0.3, 1.5], analog: 0, structures: 0.1}}
  clean-fine: {source: leaves-fine, weight: 1.5, vary: {grey: true}, noise: {kind: detector, shot: 0, sigma: [0.1, 3], analog: 0}}
  clean-print: {source: print, weight: 1, vary: {grey: true}, noise: {kind: detector, shot: 0, sigma: [0.1, 10], analog: 0}}
optimizer: {lr: 0.0018}
tune: {enabled: false}
train:
  steps: 20000
  batch_size: 32
  patch: 96
  schedule: hold
  warmup_steps: 100
  ema: 0.999
  validate_every: 100000
  seed: 1
