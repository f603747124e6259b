"""Plain torch layers on (batch, time, channels), which the networks share."""
