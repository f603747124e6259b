# The paper's layers. They have lost the phase, so this starts from what fidelity knows of speech.
base: fidelity
layers: 4-12
init: fidelity
whitening: 0.5
fusion_slope: 1
model:
  fusion: learned
  generator: {iterations: 32, sharpening: 0.3, pitch: true}

losses: {phase: 0.1}
output_losses_from: 0.8

steps: 1300
degraded: 0.15
fusion_learning_rate: 0.03
validate_every: 650
validation_clips: 24
