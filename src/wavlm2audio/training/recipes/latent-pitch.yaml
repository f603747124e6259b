# The first latent, taught pitch tracks and predicted features. It is latent-long for one core.
base: latent-long

losses: {modulation: 0}

steps: null
minutes: 95
batch_size: 40
crop_frames: 26
augmented: 0.6
pitched: 0.4
buffer_minutes: 20
learning_rate: 2.0e-3
weight_decay: 0.03
ramp_steps: 30
output_losses_from: 0.75
validate_every: 1000
