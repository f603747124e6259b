# What `wavlm2audio fit` runs. It chooses init from the layers, unless that is given.
base: latent
init: null
steps: null
hours: null
minutes: 10
cache_gigabytes: 8
validate_every: 1000000
validation_clips: 30
