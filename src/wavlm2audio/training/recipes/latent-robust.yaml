# A stage on fresh, hard speech and perturbed features, which teaches `latent` to take a pitch track.
base: latent
init: latent
model:
  generator: {pitch: true}

losses: {phase: 0.1, ripple: 0.4, adversarial: 0.01, feature_matching: 0.05}
output_losses_from: 0.7
discriminators: [spectrogram]
warmup_steps: 1500
discriminator_warmup_steps: 70

steps: 1800
hours: null
cache_gigabytes: 0
reuse: 5
degraded: 0.15
perturbed: 0.2
learning_rate: 1.5e-3
fusion_learning_rate: 0  # Saved features go on decoding.
discriminator_learning_rate: 1.5e-3
validate_every: 600
