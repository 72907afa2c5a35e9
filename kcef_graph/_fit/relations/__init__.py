"""Finding the nodes that are exact functions of their parents."""
