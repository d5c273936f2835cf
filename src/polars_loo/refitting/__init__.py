"""What the verbs that call the user's model share."""
