# A small fast generator from scratch, for comparing choices in under a minute each.
base: fidelity
layers: "last:9"
unmix_stages: 0
whitening: 0.5
model:
  generator: {widths: [192, 160], blocks: [2, 1], head_blocks: 1, iterations: 16, sharpening: 0}

losses: {phase: 0.1, ripple: 0, output_bands: 0}

steps: 300
hours: 0.5
batch_size: 32
crop_frames: 32
degraded: 0
cache_gigabytes: 40  # Models are compared on the same speech.
learning_rate: 4.0e-3
fusion_learning_rate: 0.05
validation_clips: 16
