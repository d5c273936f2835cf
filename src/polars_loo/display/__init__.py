"""Tables, plots and the report. Nothing is computed here."""
