# What made the bundled converter. It wants a GPU.
base: converter

steps: 16000
batch_size: 64
reference_frames: 1280
reuse: 8
buffer_minutes: 90
learning_rate: 1.5e-3
weight_decay: 0.1
ramp_steps: 100
validate_every: 4000
validation_clips: 120
