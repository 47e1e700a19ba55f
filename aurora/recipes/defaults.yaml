# Every setting of the pipeline. `aurora recipe` lists ready-made variations.
# Addresses and credentials belong in the environment: see docs/cluster.md in Aurora's manual.
format: 1

fetch:
  # sample, leaves, leaves-soft, leaves-mixed, leaves-fine, leaves-busy, stars, print, cells,
  # photos, polyu, polyu-full, cc15, bsd400, cbsd432, set12, bsd68, cbsd68
  datasets: [sample, leaves]
  # Your own images, under names of your choice. Locations are paths or s3:// addresses.
  #   holiday: {clean: data/holiday}
  #   camera: {noisy: data/noisy, clean: data/clean}
  #   cells: {noisy: data/noisy}                 no clean pictures: see docs/microscopy.md
  #   repeats: {noisy: data/noisy, frames: true} a subfolder or a stack has frames of a still scene
  # Each may also have `validation` and `test` folders, in the same form, and `scene`, a regular
  # expression that finds the scene in a name. Otherwise a subfolder is a scene, and so are crops,
  # bursts and copies of one picture, unless `group: false`. `meant: [shifted, exposure]` lets
  # such pairs pass. `range: [100, 4095]` sets black and white. `aurora data` shows the result.
  folders: {}
  validation_share: 0.2  # of the images in your folders, in whole scenes; see splits.json
  test_share: 0.1

prepare:
  channels: 3                   # 1 for grey, 3 for colour, any other number, or auto
  patch: 48                     # stored size; training crops train.patch out of it at random
  scales: [1.0, 0.9, 0.8, 0.7]  # bicubic, for clean images only
  validation_patch: 96
  validation_patches: auto      # for each source: a number, or auto to scale with the held-out data

# `model.network`, `train.loss` and a noise's `kind` also take module:Name, for code in this
# project: see docs/own-code.md in Aurora's manual.
model:
  network: auroranet                    # or unet, equivariant, dncnn and more: see docs/networks.md
  options: {width: 64, init: mirrored}  # init: mirrored (learns fastest), identity or dudenet
  start_from: null                      # builtin, a weights file, or models:/auroranet/3;
                                        # with `options: {}`, its own options apply

# What each batch is made of. An ingredient has a `source` from above, a `weight` (0 only
# validates), and a `noise` to add to clean images. Without `noise`, it uses the real noise.
#   {kind: gaussian, sigma: 25}, or sigma: [0, 55] for a blind model
#   {kind: poisson-gaussian, shot: [2, 25], read: [0, 8]}
#   {kind: correlated, strength: [1.5, 10]}
#   {kind: camera, strength: [1.5, 12], chroma: [0.25, 1], blotch: [0.5, 3], jpeg: 0.4}
#   {kind: raw, electrons: [40, 10000], read: [0.5, 5], jpeg: 0}
#   {kind: photons, shot: [4, 70], read: [0.2, 6], smear: [0, 0.3]}
#   {kind: detector, shot: [3, 300], sigma: 0, analog: 0.7, mosaic: 0, structures: 0.2}
#   {kind: impulse, share: 0.1}, or {kind: speckle, sigma: 50}
# These make a model for `aurora restore`:
#   {kind: blur, width: 1.6, sigma: 2}, or {kind: motion, kernel: data/shake.txt, sigma: 2.55}
#   {kind: downsample, scale: 2, method: bicubic}, or {kind: missing, share: 0.5}
# Clean patches may be varied first: vary: {zoom: [1, 4], gamma: 1, exposure: [0.3, 1], grey: true}
mix:
  sample: {source: sample, weight: 1, noise: {kind: camera, strength: [2.5, 14]}}
  leaves: {source: leaves, weight: 2, noise: {kind: camera, strength: [2, 14]}}

optimizer:
  name: gpf            # gpf, sgd or adam; or adamw, whose weight decay is decoupled
  lr: 0.003            # the search starts from lr, alpha and beta, and its winner replaces them
  alpha: 0.1           # lr · alpha is the largest step that a weight can take
  beta: 20000          # the projection bends where beta · velocity is about 1
  momentum: 0.8        # with beta 20000, better in short runs than 0.9 with 5000
  projection: arctan   # arctan, tanh or log
  placement: velocity  # project the velocity, or the gradient before momentum
  weight_decay: 0
  basis: cosine        # step each kernel's cosine coefficients, which learns faster, or its taps

tune:
  enabled: true
  trials: auto         # two for each GPU, and at least 4; or a number
  steps: 60            # of a trial that is not stopped early
  first_check: 30      # steps between scores; ASHA first stops trials here
  reduction_factor: 2  # one trial in this many goes on from each rung
  lr: [0.0025, 0.004]  # log-uniform ranges; null keeps the value above
  alpha: [0.08, 0.125]
  beta: [4000, 80000]
  seed: 0

train:
  steps: 1100
  batch_size: 16          # over all workers
  micro_batch: 128        # a worker with a larger share than this accumulates gradients
  patch: 32
  loss: balanced          # each patch's log error; squared: Σ error² / (2 · batch); l1; charbonnier
  schedule: cosine        # cosine, linear, hold (linear from halfway), steps (÷10 at 3/7 and 6/7)
  warmup_steps: 20
  ema: 0.99               # decay of the weight average that is validated and shipped; 0 for none
  freeze_norm_after: 0.8  # the share of the run after which batch-norm statistics stay fixed
  sync_norm: false        # batch norm across all workers; GPUs only
  precision: auto         # auto takes bf16 where the hardware has it, otherwise fp32
  validate_every: 200
  seed: 0
  teacher: null           # a model whose results are the targets: builtin, a file or models:/…
  teacher_ensemble: false # learn the mean of its results for the eight flips and rotations

evaluate:
  noise: null     # added to clean test images; null takes the first noise in the mix
  whole_sets: []  # sources to score in full as well, labelled where seen in training

register:
  name: null     # null names the model for its job: auroranet, auroranet-grey-gaussian-25, …
  promote: true  # let a new version compete for the alias `champion`

# A change here reruns no stage, and a half-done run continues.
compute:
  device: auto            # auto, cpu or cuda
  workers: auto           # as many GPUs as the batch is worth, or two on CPUs; a number; or [least, most]
  threads: auto           # CPU cores for each worker
  compile: auto           # torch.compile; auto uses it for long runs on GPUs, as CPUs gain nothing
  cuda_graph: true        # on a GPU, replay each step as one recorded graph
  repeatable: true        # on a GPU, use only algorithms that give the same result every time
  trials_per_gpu: 2       # at most; trials share GPUs only when there are enough to fill them all
  max_restarts: 10        # after lost workers or nodes
  checkpoint_seconds: 30
  patience_seconds: 900   # how long to wait for machines, or for any sign of progress
