"""The time and the errors of `learn_graph` on ever wider tables of 2,000 rows."""

import networkx as nx
from common import parser, print_table, run
from networks import network
from structure import measure


def main():
    options = parser(__doc__)
    options.add_argument("--columns", type=int, nargs="+", default=[40, 100])
    options = options.parse_args()
    cases = [network(columns, curved=True, rows=2000) for columns in options.columns]
    tasks = [("learn_graph", table, nx.DiGraph(edges)) for table, edges in cases]
    results = zip(cases, run(measure, tasks, options.jobs), strict=True)
    rows = [[table.shape[1], len(edges), *found] for (table, edges), found in results]
    header = ["columns", "true edges", "distance", "missing", "extra", "reversed", "CPU s"]
    print_table(header, rows, digits=1)


if __name__ == "__main__":
    main()
