"""The relative-similarity test of KCEF graphs against a joint KEF and a neural model.

Every model is fitted to half of a table and sampled; the other half is the test's data. A small p
says that the KCEF graph is closer to the data than its rival, and a p near 1 that the rival is.
The neural model is autoregressive in the table's order, with a spline density for each column.
It needs torch and zuko.
"""

import copy
import warnings

import numpy as np
import torch
import zuko
from common import continuous, parser, print_table, run
from protocol import find, paper_splits

import kcef_graph as kg

ESTIMATORS = {"paper": kg.KCEF.paper(), "default": kg.KCEF()}
DRAWS, PATIENCE, MOST_EPOCHS = 2000, 20, 500


def fit_neural(train, seed):
    """Adam on nine tenths of the rows, stopped early by the rest."""
    torch.manual_seed(seed)
    flow = zuko.flows.NSF(train.shape[1], transforms=1, hidden_features=(128, 128))
    rows = torch.as_tensor(train, dtype=torch.float32)
    held, rows = rows[: len(rows) // 10], rows[len(rows) // 10 :]
    optimiser, best, best_epoch = torch.optim.Adam(flow.parameters(), lr=2e-3), -np.inf, 0
    for epoch in range(MOST_EPOCHS):
        for batch in rows[torch.randperm(len(rows))].split(128):
            optimiser.zero_grad()
            (-flow().log_prob(batch).mean()).backward()
            optimiser.step()
        if (score := flow().log_prob(held).mean().item()) > best:
            best, best_epoch, kept = score, epoch, copy.deepcopy(flow)
        if epoch > best_epoch + PATIENCE:
            break
    return kept.requires_grad_(False)()


def draws_and_loss(model, train, test, seed):
    if model == "neural":
        law = fit_neural(train, seed)
        loss = -law.log_prob(torch.as_tensor(test, dtype=torch.float32)).mean().item()
        return law.sample((DRAWS,)).numpy(), loss
    graph, estimator = ("joint", None) if model == "joint KEF" else ("full", ESTIMATORS[model])
    fitted = kg.fit(train, graph, columns=continuous(train), estimator=estimator, rng=seed)
    with warnings.catch_warnings(action="ignore", category=kg.ExtrapolationWarning):
        return fitted.sample(DRAWS, rng=seed), -fitted.logpdf(test).mean()


def main():
    options = parser(__doc__)
    options.add_argument("--tables", nargs="+", default=["red_wine"], metavar="NAME")
    options.add_argument("--methods", nargs="+", choices=ESTIMATORS, default=list(ESTIMATORS))
    options.add_argument("--splits", type=int, default=1)
    options = options.parse_args()
    rivals, rows = ["joint KEF", "neural"], []
    models = [*options.methods, *rivals]
    for table in options.tables:
        for seed, split in enumerate(paper_splits(find(options.data, table), options.splits)):
            results = run(draws_and_loss, [(model, *split, seed) for model in models], options.jobs)
            draws = {model: result[0] for model, result in zip(models, results, strict=True)}
            for model, (own, loss) in zip(models, results, strict=True):
                tests = (kg.relative_similarity(split[1], draws[rival], own) for rival in rivals)
                pvalues = [f"{test.pvalue:.2g}" if model in ESTIMATORS else None for test in tests]
                rows.append([table, seed, model, loss, 1000 * kg.mmd(split[1], own), *pvalues])
    header = ["table", "split", "model", "NLL", "1000 MMD²", *(f"p against {r}" for r in rivals)]
    print_table(header, rows)


if __name__ == "__main__":
    main()
