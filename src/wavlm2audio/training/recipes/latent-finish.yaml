# The second stage of latent. Its fusion stays as it is, so that stored features still decode.
base: latent
init: latent

losses: {adversarial: 0.012, feature_matching: 0.06}
output_losses_from: 0
discriminators: [spectrogram]
warmup_steps: 100
discriminator_warmup_steps: 80

steps: 600
learning_rate: 1.2e-3
fusion_learning_rate: 1.0e-12
discriminator_learning_rate: 1.5e-3
validate_every: 600
