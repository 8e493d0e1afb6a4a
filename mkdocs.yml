site_name: lookonce
site_description: Detection, segmentation, landmarks and tracking on a laptop CPU
use_directory_urls: false  # the built site also opens from disk

theme:
  name: material
  font: false  # web fonts would be requests to another host
  features: [content.code.copy, navigation.sections, navigation.top]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

nav:
  - Overview: index.md
  - install.md
  - Inference:
      - inference.md
      - video.md
      - results.md
      - people.md
      - segmentation.md
      - classification.md
      - tiling.md
      - tracking.md
      - counting.md
      - blurring.md
  - Data and training:
      - datasets.md
      - labeling.md
      - training.md
      - evaluation.md
      - generation.md
  - Deployment:
      - app.md
      - http.md
      - export.md
      - scaling.md
  - Migration:
      - from-mediapipe.md
      - from-ultralytics.md
      - Changelog: changelog.md
  - Reference:
      - api.md
      - commands.md
      - models.md
      - file-formats.md
      - benchmarks.md
      - verification.md
      - architecture.md

hooks: [tools/mkdocs_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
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
            docstring_style: google
            docstring_options: {returns_multiple_items: false, warn_missing_types: false}
            docstring_section_style: list
            filters:
              - "!^_"
              - "^__call__$"
              # Members that only the package's own pipelines use.
              - "!^(predict_raw.*|predict_mask|finalize_result|undo_mirroring|is_single_pass|process_frames|raw_image)$"
            inherited_members: true
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
