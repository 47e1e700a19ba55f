# Makes the built-in U-Net: for any camera or microscope, in colour or grey, from clean to very noisy.
# PolyU's real pairs are downloaded for validation alone.
fetch:
  datasets: [photos, leaves, leaves-soft, leaves-fine, stars, print, cells, polyu, polyu-full]
prepare: {patch: 96, scales: [1.0, 0.6], validation_patch: 128, validation_patches: 12}
model: {network: unet, options: {}}
mix:
  # Cameras that reduce noise themselves. Weak noise goes mostly on drawn pictures, since a
  # photograph's own grain would teach the network to keep grain.
  slr: {source: photos, weight: 10, vary: {zoom: [1.2, 3.5], exposure: [0.4, 1.2]}, noise: {kind: camera, strength: [2.5, 14], jpeg: 0.3}}
  slr-sharp: {source: photos, weight: 4, vary: {exposure: [0.4, 1.2]}, noise: {kind: camera, strength: [3, 16], jpeg: 0.3}}
  slr-soft: {source: leaves-soft, weight: 10, noise: {kind: camera, strength: [1.8, 12], jpeg: 0.5}}
  slr-leaves: {source: leaves, weight: 5, noise: {kind: camera, strength: [2, 14], jpeg: 0.3}}
  smoothed-leaves:
    source: leaves
    weight: 6
    vary: {zoom: [1, 2]}
    noise: {kind: camera, strength: [1.8, 7], chroma: [0.15, 0.8], blotch: [0.7, 5], jpeg: 0.8, quality: [65, 88]}
  smoothed-soft:  # to faint, wide blotches
    source: leaves-soft
    weight: 12
    noise: {kind: camera, strength: [2, 8], chroma: [0.15, 0.8], blotch: [0.7, 5], jpeg: 0.7, quality: [65, 92]}
  smoothed:
    source: photos
    weight: 6
    vary: {zoom: [1.3, 4.5], exposure: [0.4, 1.2]}
    noise: {kind: camera, strength: [2.2, 9], chroma: [0.15, 0.8], blotch: [0.7, 5], jpeg: 0.7, quality: [65, 92]}
  phone:
    source: photos
    weight: 7
    vary: {zoom: [1, 4], exposure: [0.3, 1.2]}
    noise: {kind: camera, strength: [7, 28], chroma: [0.35, 1.3], blotch: [0.5, 4.5], jpeg: 0.4, quality: [55, 98]}
  # Raw converters, and phones that leave the noise in.
  raw: {source: photos, weight: 13, vary: {zoom: [1, 4], exposure: [0.25, 1.2]}, noise: {kind: raw}}
  raw-soft: {source: leaves-soft, weight: 7, vary: {exposure: [0.25, 1.2]}, noise: {kind: raw}}
  raw-print: {source: print, weight: 2, vary: {zoom: [1, 3], exposure: [0.3, 1]}, noise: {kind: raw}}
  raw-jpeg: {source: photos, weight: 4, vary: {zoom: [1, 4], exposure: [0.3, 1.2]}, noise: {kind: raw, electrons: [100, 10000], jpeg: 1}}
  # Simpler noise in colour.
  correlated: {source: photos, weight: 2, vary: {zoom: [1, 3]}, noise: {kind: correlated, strength: [3, 25]}}
  white: {source: photos, weight: 5, noise: {kind: poisson-gaussian, shot: [0, 40], read: [2, 45]}}
  dyes: {source: cells, weight: 2, noise: {kind: photons}}
  stars: {source: stars, weight: 2, noise: {kind: poisson-gaussian, shot: [0, 20], read: [1, 10]}}
  print: {source: print, weight: 2, noise: {kind: poisson-gaussian, shot: [0, 15], read: [0, 15]}}
  # Grey.
  grey-white: {source: photos, weight: 8, vary: {grey: true}, noise: {kind: gaussian, sigma: [3, 50]}}
  grey-clipped: {source: photos, weight: 3, vary: {grey: true, zoom: [1, 2], exposure: [0.4, 1.3]}, noise: {kind: poisson-gaussian, shot: [0, 30], read: [2, 45]}}
  grey-leaves: {source: leaves, weight: 3, vary: {grey: true}, noise: {kind: gaussian, sigma: [3, 50]}}
  grey-camera: {source: photos, weight: 3, vary: {grey: true, zoom: [1, 4], exposure: [0.4, 1.2]}, noise: {kind: camera, strength: [2.5, 25], jpeg: 0.3}}
  grey-cells: {source: cells, weight: 7, vary: {grey: true}, noise: {kind: photons, shot: [7, 70]}}
  grey-busy: {source: leaves-fine, weight: 3, vary: {grey: true, zoom: [1, 2], gamma: [1.5, 3.5]}, noise: {kind: photons, shot: [10, 70]}}
  grey-photons: {source: photos, weight: 4, vary: {grey: true, zoom: [1, 2.5], gamma: [1, 3], exposure: [0.3, 1.2]}, noise: {kind: photons}}
  grey-stars: {source: stars, weight: 2, vary: {grey: true}, noise: {kind: photons, shot: [2, 25], read: [1, 10]}}
  # Pictures that should be left alone.
  clean: {source: photos, weight: 2, noise: {kind: gaussian, sigma: 0}}
  clean-fine: {source: leaves-fine, weight: 2, noise: {kind: gaussian, sigma: 0}}
  clean-grey: {source: photos, weight: 1, vary: {grey: true}, noise: {kind: gaussian, sigma: 0}}
  polyu: {source: polyu, weight: 0}
  polyu-full: {source: polyu-full, weight: 0}
optimizer: {lr: 0.002}
tune: {enabled: false}
train:
  steps: 24000
  batch_size: 8
  patch: 64
  schedule: hold
  warmup_steps: 300
  ema: 0.998
  validate_every: 3000
