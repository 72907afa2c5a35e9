"""Tables, column kinds and graphs, and their translation into matrices of codes."""
