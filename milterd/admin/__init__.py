"""What an administrator runs: `init`, `doctor`, `demo`, and trying rules."""
