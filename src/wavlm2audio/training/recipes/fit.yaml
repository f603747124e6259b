# What `wavlm2audio fit` runs. It chooses init from the layers, unless that is given.
base: latent
init: null
imitates: true
losses: {modulation: 1}

steps: null
minutes: 10
batch_size: 44  # In so few steps, many short crops teach more than a few long ones.
crop_frames: 20
augmented: 0.2
degraded: 0
reuse: 7
buffer_minutes: 4
learning_rate: 3.0e-3
ramp_steps: 15
output_losses_from: 0.85

validate_every: 1000000
validation_clips: 30
