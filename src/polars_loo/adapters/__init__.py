"""A folder for each sampler whose models can be refitted."""
