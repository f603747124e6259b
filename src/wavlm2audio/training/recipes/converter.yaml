# The voice converter: attention to the reference, a flow and a decoder. It matches on the last layer.
encoder: facebook/wav2vec2-base-960h
layers: 0,2,4
converter: {reader_width: null, attention_blocks: 3}

losses: {magnitude: 1, bands: 2, loudness: 1, harmonics: 0.3, attention: 0.5, flow: 1}

steps: 1400
batch_size: 20
crop_frames: 72
augmented: 0.8
degraded: 0.2
reuse: 5
buffer_minutes: 20

optimiser: muon
learning_rate: 3.0e-3
betas: [0.9, 0.98]
weight_decay: 0.03
schedule: linear
ramp_steps: 30

validate_every: 1400
validation_clips: 40
half_precision_weights: true
