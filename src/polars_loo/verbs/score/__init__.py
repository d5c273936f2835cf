"""From draws to a pointwise table."""
