site_name: cervai
site_description: Cervical cancer screening research with PyTorch Lightning
copyright: A research tool, not a medical device.
use_directory_urls: false # So that the pages also open from a disk.

# Every page in docs/ must be listed. Pages under repository/ join when another page links to them.
nav:
  - Start:
      - index.md
      - Overview: repository/README.md
      - install.md
      - guide-paper.md
      - guide-laboratory.md
  - Prepare data:
      - data.md
      - annotations.md
      - images.md
      - masks.md
      - groups.md
      - audit.md
  - Train:
      - pipelines.md
      - networks.md
      - outlines.md
      - slides.md
      - cervigrams.md
      - speed.md
      - wandb.md
  - Score and compare:
      - evaluation.md
      - comparing.md
      - results.md
      - papers.md
  - Use in a laboratory:
      - models.md
      - screening.md
      - worklist.md
      - review.md
      - qupath.md
      - adapting.md
  - Write code:
      - python.md
      - lightning.md
  - Look up:
      - settings.md
      - api.md
      - repository/CHANGELOG.md
  - Contribute:
      - repository/CONTRIBUTING.md
      - architecture.md

# With --strict, a warning fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Or the pages would ask Google for it.
  features:
    - content.code.copy
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that git hosts give to headings.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

hooks:
  - tools/site_hooks.py

watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, cervai]

plugins:
  - search:
      separator: '[\s\-.,:=/()\[\]]+' # So that `epochs` finds `classifier.epochs`.
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # The source is read, never imported.
            docstring_section_style: list
            heading_level: 3
            line_length: 80
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
