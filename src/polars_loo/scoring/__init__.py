"""What the verbs that turn draws into a pointwise table share."""
