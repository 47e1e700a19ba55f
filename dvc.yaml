# fetch -> prepare -> tune -> train -> evaluate -> register
stages:
  fetch:
    cmd: python -m pipelines.fetch
    # Images may be anywhere, so this stage looks every time. Later ones rerun if it finds a change.
    always_changed: true
    outs:
      - build/fetch/learning.json
      - build/fetch/test.json
      - build/fetch/start.json
      - build/fetch/noise-files.json
      # A file for each stage, which changes when the code that decides its result does.
      - build/fetch/code

  prepare:
    cmd: python -m pipelines.prepare
    deps:
      - pipelines/prepare.py
      - build/fetch/learning.json
      - build/fetch/code/prepare.json
    params: [prepare]
    outs: [build/shards, build/validation-scenes.json]

  tune:
    cmd: python -m pipelines.tune
    deps:
      - pipelines/tune.py
      - build/shards
      - build/fetch/start.json
      - build/fetch/noise-files.json
      - build/fetch/code/tune.json
    params:
      - model
      - mix
      - optimizer
      - tune
      - train.batch_size
      - train.micro_batch
      - train.patch
      - train.loss
      - train.schedule
      - train.warmup_steps
      - train.precision
    outs: [build/search.json]

  train:
    cmd: python -m pipelines.train
    deps:
      - pipelines/train.py
      - build/fetch/learning.json
      - build/shards
      - build/fetch/start.json
      - build/fetch/noise-files.json
      - build/search.json
      - build/fetch/code/train.json
    params: [model, mix, optimizer, train]
    outs: [models/model.safetensors, build/history.json]

  evaluate:
    cmd: python -m pipelines.evaluate
    deps:
      - pipelines/evaluate.py
      - models/model.safetensors
      - build/fetch/learning.json
      - build/fetch/test.json
      - build/fetch/noise-files.json
      - build/shards
      - build/search.json
      - build/history.json
      - build/validation-scenes.json
      - build/fetch/code/evaluate.json
    params: [evaluate, mix]
    outs: [reports/report.html, reports/crops.png, reports/plots]
    metrics: [reports/metrics.json]

  register:
    cmd: python -m pipelines.register
    # DVC cannot see the registry, and its run cache would skip this stage against an empty one.
    always_changed: true
    deps: [models/model.safetensors, reports/metrics.json]

plots:
  - Loss: {x: step, y: {reports/plots/loss.json: loss}}
  - Validation score: {x: step, y: {reports/plots/validation.json: [score, input_score]}}
  - PSNR of each image: {template: scatter, x: input_psnr, y: {reports/plots/images.json: psnr}}
