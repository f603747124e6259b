# After latent-long, with a discriminator.
base: latent-long

losses: {adversarial: 0.01, feature_matching: 0.05}
output_losses_from: 0
discriminators: [spectrogram]
discriminator_warmup_steps: 150

steps: 3000
batch_size: 96
learning_rate: 5.0e-4
discriminator_learning_rate: 1.0e-3
