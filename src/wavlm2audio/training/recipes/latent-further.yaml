# The stage after latent-pitch-finish, on mostly plain speech.
base: latent-pitch-finish

losses: {modulation: 1}
output_losses_from: 0.5
warmup_steps: 900

minutes: 58
batch_size: 36
crop_frames: 36
augmented: 0.3
reuse: 7
buffer_minutes: 10
learning_rate: 1.2e-3
validate_every: 1000
seed: 2
