"""What users ask of a model of a series."""
