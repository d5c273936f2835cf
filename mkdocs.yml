site_name: polars-loo
site_description: Which Bayesian model predicts best, and how far to trust that answer

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Guide: guide.md
  - Case studies:
      - "Milk: few observations": case-studies/milk.md
      - "Sleep study: outliers": case-studies/sleepstudy.md
      - "Roaches: high Pareto k": case-studies/roaches.md
      - "Eight schools: four answers": case-studies/eight-schools.md
  - Topics:
      - formats.md
      - large-data.md
      - sql.md
      - criteria.md
      - checks.md
      - repair.md
      - evidence.md
      - plots.md
  - Reference:
      - glossary.md
      - uncertainty.md
      - migrating.md
      - api.md
      - speed.md
      - contributing.md

markdown_extensions:
  - admonition
  - attr_list
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            heading_level: 3
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_section_style: list
