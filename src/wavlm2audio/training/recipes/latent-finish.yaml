# The second stage of `latent`, which ends with a discriminator.
base: latent
init: latent

losses: {phase: 0.1, adversarial: 0.01, feature_matching: 0.05}
output_losses_from: 0.6
discriminators: [spectrogram]
warmup_steps: 1150
discriminator_warmup_steps: 70

steps: 1650
batch_size: 48
learning_rate: 1.8e-3
discriminator_learning_rate: 1.5e-3
validate_every: 550
