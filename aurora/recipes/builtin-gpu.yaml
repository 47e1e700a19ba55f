# Trains the built-in U-Net further in one run, with wider raw noise. It needs a GPU.
# It has not been run in full, and did not make the shipped weights: see the model card.
fetch:
  datasets: [photos, leaves, leaves-soft, leaves-fine, leaves-busy, stars, print, cells]
prepare: {patch: 144, scales: [1.0, 0.6], validation_patch: 128, validation_patches: 4}
model: {network: unet, options: {}, start_from: builtin}
mix:
  # Cameras that reduce noise themselves. Weak noise goes mostly on synthetic images, since a
  # photograph's own grain would teach the network to keep grain.
  slr: {source: photos, weight: 8, vary: {zoom: [1.2, 3.5], exposure: [0.4, 1.2]}, noise: {kind: camera, strength: [2.5, 14], jpeg: 0.3}}
  slr-sharp: {source: photos, weight: 4, vary: {exposure: [0.4, 1.2]}, noise: {kind: camera, strength: [3, 16], jpeg: 0.3}}
  slr-soft: {source: leaves-soft, weight: 6, noise: {kind: camera, strength: [1.8, 12], jpeg: 0.5}}
  slr-leaves: {source: leaves, weight: 2, noise: {kind: camera, strength: [2, 14], jpeg: 0.3}}
  specks: {source: photos, weight: 24, vary: {zoom: [1.2, 4], exposure: [0.4, 1.2]}, noise: {kind: sharpened}}
  specks-soft: {source: leaves-soft, weight: 16, noise: {kind: sharpened}}
  specks-leaves: {source: leaves, weight: 7, vary: {zoom: [1, 2]}, noise: {kind: sharpened}}
  specks-dark: {source: leaves-soft, weight: 3, vary: {exposure: [0.05, 0.5]}, noise: {kind: sharpened}}
  specks-strong:
    source: photos
    weight: 14
    vary: {zoom: [1.2, 3.5], exposure: [0.4, 1.2]}
    noise: {kind: sharpened, strength: [3, 14], chroma: [0.25, 1], blotch: [0.5, 4], jpeg: 0.5, quality: [80, 98], amount: [0, 0.8]}
  phone:
    source: photos
    weight: 7
    vary: {zoom: [1, 4], exposure: [0.3, 1.2]}
    noise: {kind: camera, strength: [7, 28], chroma: [0.35, 1.3], blotch: [0.5, 4.5], jpeg: 0.4, quality: [55, 98]}
  # Raw converters, and phones that leave the noise in.
  raw: {source: photos, weight: 26, vary: {zoom: [1, 4], exposure: [0.25, 1.2]}, noise: {kind: raw-wide}}
  raw-soft: {source: leaves-soft, weight: 14, vary: {exposure: [0.25, 1.2]}, noise: {kind: raw-wide}}
  raw-read: {source: photos, weight: 10, vary: {zoom: [1, 4], exposure: [0.25, 1.2]}, noise: {kind: raw-wide, electrons: [40, 10000], read: [0.5, 5]}}
  raw-print: {source: print, weight: 2, vary: {zoom: [1, 3], exposure: [0.3, 1]}, noise: {kind: raw-wide}}
  raw-jpeg: {source: photos, weight: 4, vary: {zoom: [1, 4], exposure: [0.3, 1.2]}, noise: {kind: raw-wide, electrons: [100, 10000], read: [0.2, 4], jpeg: 1}}
  # Simpler noise in color.
  correlated: {source: photos, weight: 2, vary: {zoom: [1, 3]}, noise: {kind: correlated, strength: [3, 25]}}
  white: {source: photos, weight: 7, noise: {kind: poisson-gaussian, shot: [0, 40], read: [2, 45]}}
  dyes: {source: cells, weight: 2, noise: {kind: photons}}
  stars: {source: stars, weight: 2, noise: {kind: poisson-gaussian, shot: [0, 20], read: [1, 10]}}
  # Gray.
  gray-white: {source: photos, weight: 34, vary: {grey: true}, noise: {kind: gaussian, sigma: [3, 50]}}
  gray-clipped: {source: photos, weight: 10, vary: {grey: true, zoom: [1, 1.5], exposure: [0.6, 1.3]}, noise: {kind: poisson-gaussian, shot: [0, 20], read: [2, 45]}}
  gray-leaves: {source: leaves, weight: 5, vary: {grey: true}, noise: {kind: gaussian, sigma: [3, 50]}}
  gray-camera: {source: photos, weight: 3, vary: {grey: true, zoom: [1, 4], exposure: [0.4, 1.2]}, noise: {kind: camera, strength: [2.5, 25], jpeg: 0.3}}
  gray-cells: {source: cells, weight: 6, vary: {grey: true}, noise: {kind: photons, shot: [7, 70]}}
  gray-busy: {source: leaves-fine, weight: 3, vary: {grey: true, zoom: [1, 2], gamma: [1.5, 3.5]}, noise: {kind: photons, shot: [10, 70]}}
  gray-photons: {source: photos, weight: 4, vary: {grey: true, zoom: [1, 2.5], gamma: [1, 3], exposure: [0.3, 1.2]}, noise: {kind: photons}}
  gray-stars: {source: stars, weight: 2, vary: {grey: true}, noise: {kind: photons, shot: [2, 25], read: [1, 10]}}
  # Images that must stay as they are.
  clean: {source: photos, weight: 7, noise: {kind: gaussian, sigma: 0}}
  clean-fine: {source: leaves-fine, weight: 4, noise: {kind: gaussian, sigma: 0}}
  clean-busy: {source: leaves-busy, weight: 5, noise: {kind: gaussian, sigma: 0}}
  clean-soft: {source: leaves-soft, weight: 1, noise: {kind: gaussian, sigma: 0}}
  clean-gray: {source: photos, weight: 2, vary: {grey: true}, noise: {kind: gaussian, sigma: 0}}
  clean-print: {source: print, weight: 3, vary: {gamma: [1, 3], exposure: [1, 2]}, noise: {kind: poisson-gaussian, shot: 0, read: [0, 6]}}
optimizer: {lr: 0.002}
tune: {enabled: false}
train:
  steps: 20000
  batch_size: 32
  patch: 112
  schedule: linear
  warmup_steps: 200
  ema: 0.998
  validate_every: 20000
  seed: 3
compute: {workers: 1, compile: false}
