# The default: a narrow network on sample photographs and drawn pictures. No download; minutes.
# It is sized for two AVX2 cores without bf16, on which the recipe long takes 20 minutes.
fetch: {datasets: [sample, leaves-mixed]}
model: {options: {width: 32, init: mirrored}}  # a quarter of the arithmetic of width 64
mix:
  sample: {source: sample, weight: 1, noise: {kind: camera, strength: [2.5, 14]}}
  leaves: {source: leaves-mixed, weight: 4, noise: {kind: camera, strength: [2, 14]}}
# On real validation pairs, and for the same time, soft pictures clearly beat sharp ones alone. Small
# patches and a rate that holds each add a little; width 16, with more steps, adds nothing.
train: {steps: 900, patch: 24, schedule: hold, validate_every: 150}
