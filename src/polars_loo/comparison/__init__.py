"""Verbs that read pointwise tables: Polars queries, joined on the keys."""
