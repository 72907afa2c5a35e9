"""Series and panels: parents that lie in earlier rows."""
