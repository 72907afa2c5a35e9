"""`python -m kcef_graph`, the same as `kcef-graph`."""

from kcef_graph._cli import main

if __name__ == "__main__":
    raise SystemExit(main())
