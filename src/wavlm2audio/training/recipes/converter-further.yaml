# The second stage of the bundled converter. Its card names the weights to start from.
base: converter
init: converter

steps: null
minutes: 118
learning_rate: 2.0e-3
validate_every: 1000000
validation_clips: 120
seed: 1
