# The stage after fidelity-robust: gentler, and with no discriminator.
base: fidelity
init: fidelity

losses: {modulation: 0.3}
output_losses_from: 0.65

steps: null
minutes: 112
degraded: 0.5
reuse: 4
buffer_minutes: 15
learning_rate: 8.0e-4
validate_every: 1000000
seed: 3
