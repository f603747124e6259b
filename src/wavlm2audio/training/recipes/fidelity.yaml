# The default model: layer 0, which keeps the most of the sound.
encoder: facebook/wav2vec2-base-960h
layers: 0
unmix_stages: 2
whitening: 1
model:
  generator:
    {kind: spectral, widths: [384, 256, 160], blocks: [2, 2, 2], head_blocks: 1, iterations: 2,
     sharpening: 0.2}

losses: {magnitude: 1, bands: 1, loudness: 3, phase: 0.6, ripple: 0.4, output_bands: 3}
output_losses_from: 0.7

steps: 4000
batch_size: 40
crop_frames: 40
augmented: 0.5
degraded: 0.4
cache_gigabytes: 0

optimiser: muon
learning_rate: 2.2e-3
betas: [0.9, 0.98]
weight_decay: 0.03
schedule: linear
ramp_steps: 30

validate_every: 1000
validation_clips: 40
half_precision_weights: true
