# Takes fidelity-further's run as init, and averages it with the weights that it began from.
# The mean is better than either. It learns nothing more.
base: fidelity
init: fidelity
averaged_with: fidelity

model:
  generator: {sharpening: 0.3}

steps: 1
learning_rate: 1.0e-12
buffer_minutes: 0.5
validation_clips: 4
