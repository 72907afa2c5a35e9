site_name: kcef-graph
theme: readthedocs
nav:
  - Quickstart: index.md
  - Using it:
      - Columns: columns.md
      - Table and graph files: files.md
      - Stating a model: stating.md
      - Gaps, weights and groups: rows.md
      - Censoring and exposure: censoring.md
      - Series and panels: series.md
      - Queries: queries.md
      - Simulators and shared unknowns: simulators.md
      - Synthetic tables: synthesize.md
      - Effects: effects.md
      - Diagnostics: diagnostics.md
      - Learning a graph: structure.md
      - Comparing models: comparing.md
      - Plots and reports: plots.md
      - Large tables: large-tables.md
      - Bridges: bridges.md
      - Command line: command-line.md
      - Model files: model-files.md
  - Judging it:
      - Limits: limits.md
      - Method: method.md
      - Accuracy: accuracy.md
      - Speed: speed.md
      - The paper's experiments: paper.md
  - API reference: reference.md
  - Development: development.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_root_full_path: true
            show_source: false
