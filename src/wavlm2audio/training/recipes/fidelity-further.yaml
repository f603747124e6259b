# The stage after fidelity-robust. It learns more often from what it has encoded, so it takes more steps.
base: fidelity-robust

losses: {modulation: 0.7}
output_losses_from: 0.5
warmup_steps: 2350
discriminator_warmup_steps: 70

steps: null
minutes: 108
crop_frames: 36
reuse: 7
buffer_minutes: 12
learning_rate: 1.2e-3
validate_every: 1500
seed: 2
