"""From a source to checked blocks, through a statistic on threads or an executor, to a frame."""
