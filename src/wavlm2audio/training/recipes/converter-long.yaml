# converter, sized for a GPU.
base: converter

steps: 16000
batch_size: 64
reference_frames: 1280
reuse: 8
buffer_minutes: 60
learning_rate: 1.5e-3
weight_decay: 0.1
ramp_steps: 100
validate_every: 1000000
validation_clips: 120
