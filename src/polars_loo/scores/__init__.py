"""Verbs that turn draws into a pointwise table."""
