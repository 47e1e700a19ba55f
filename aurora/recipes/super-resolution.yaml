# Doubles the size of grey images that were shrunk bicubically.
extends: deblur
mix:
  bsd400: {source: bsd400, weight: 1, noise: {kind: downsample, scale: 2, method: bicubic}}
