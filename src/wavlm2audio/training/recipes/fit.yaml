# What `wavlm2audio fit` runs. It chooses init from the layers, unless that is given.
base: latent
init: null
steps: null
minutes: 10
degraded: 0
reuse: 5
buffer_minutes: 3
validate_every: 1000000
validation_clips: 30
