site_name: conceptgauge
site_description: Measure how good a concept-based explanation of a neural network is.
use_directory_urls: false
exclude_docs: "*.py"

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
  - Start:
      - tutorial.md
      - recipes.md
      - verdicts.md
      - rivals.md
      - demo.md
      - examples.md
  - Your model and data:
      - models.md
      - data.md
      - concepts.md
      - words.md
      - dictionaries.md
      - language.md
      - audits.md
      - checks.md
      - extending.md
      - switching.md
  - The seven dimensions:
      - accuracy.md
      - part-distance.md
      - redundancy.md
      - influence.md
      - edits.md
      - neurons.md
      - robustness.md
      - usefulness.md
      - study.md
  - Reference:
      - reports.md
      - result-format.md
      - calibration.md
      - performance.md
      - reference.md
      - api.md
      - architecture.md
