"""Verbs that need the model itself: repairs, refits and marginal likelihoods."""
