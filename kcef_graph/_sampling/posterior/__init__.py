"""The posterior engine: rows with some cells known in, weighted completions out. See `engine`."""
