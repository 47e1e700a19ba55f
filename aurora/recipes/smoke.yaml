# Every stage in about a minute, with a narrow network: a check of the set-up, not a model to use.
prepare: {scales: [1.0]}
model: {options: {width: 16, init: mirrored}}
tune: {trials: 2, steps: 20, first_check: 20}
train: {steps: 120, validate_every: 60}
