"""One configuration and a store in, a captioner out."""
