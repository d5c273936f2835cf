"""From a source to checked blocks, through a statistic, to a frame."""
