"""From pointwise tables to totals, differences and weights."""
