# After latent-pitch, with a discriminator. The two made the bundled latent.
base: latent-pitch

losses: {adversarial: 0.008, feature_matching: 0.05}
output_losses_from: 0
discriminators: [spectrogram]
discriminator_warmup_steps: 60

minutes: 25
augmented: 0.5
buffer_minutes: 10
learning_rate: 7.0e-4
discriminator_learning_rate: 1.5e-3
seed: 1
