# After latent-pitch, with a discriminator.
base: latent-pitch

losses: {adversarial: 0.008, feature_matching: 0.05}
output_losses_from: 0
discriminators: [spectrogram]
warmup_steps: 330
discriminator_warmup_steps: 60

minutes: 25
batch_size: 32
crop_frames: 44
augmented: 0.4
degraded: 0.05
perturbed: 0.12
pitched: 0.25
reuse: 8
buffer_minutes: 6
learning_rate: 9.0e-4
discriminator_learning_rate: 1.5e-3
seed: 1
