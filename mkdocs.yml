site_name: conceptgauge
site_description: Measure how good a concept-based explanation of a neural network is.
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/add_changelog.py]

theme:
  name: readthedocs
  highlightjs: false

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warn_missing_types: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3

nav:
  - index.md
  - Start: [tutorial.md, recipes.md, verdicts.md]
  - Inputs: [models.md, data.md, concepts.md]
  - The seven dimensions:
      [accuracy.md, localisation.md, redundancy.md, influence.md, neurons.md, robustness.md, usefulness.md]
  - Use: [reports.md, study.md, large-runs.md, extending.md]
  - Reference: [reference.md, api.md, result-format.md]
  - Project: [evidence.md, architecture.md, changelog.md]
