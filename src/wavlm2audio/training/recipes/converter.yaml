# The voice converter: a pitch predictor, a decoder and a flow. It matches on the last layer listed.
encoder: facebook/wav2vec2-base-960h
layers: 0,2,4
converter: {}

# Losses on the output audio, and a discriminator, made it buzz.
losses: {magnitude: 1, bands: 2, loudness: 1, pitch: 0.3, flow: 2}

steps: 1400
hours: 2.2
batch_size: 20
crop_frames: 56

optimiser: muon
learning_rate: 3.0e-3
betas: [0.9, 0.98]
weight_decay: 0.03
schedule: linear
ramp_steps: 30

validate_every: 1400
validation_clips: 40
half_precision_weights: true
