site_name: Delineo
use_directory_urls: false
hooks: [scripts/mkdocs_hooks.py]

theme:
  name: readthedocs # Bundles its fonts.
  highlightjs: false # It would load from a CDN. Pygments highlights at build time.
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [engine, training]
          options:
            allow_inspection: false # Static analysis only: the build imports no package.
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            preload_modules: [delineo_engine]
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Home: index.md
  - Guides:
      - Slides: slides.md
      - MRI and CT: volumes.md
      - Several raters: raters.md
      - Measuring: measuring.md
      - Gleason grading: gleason.md
      - Nucleus types: nucleus-types.md
      - Improving a model: improving.md
      - Cohorts: cohorts.md
      - Projects: projects.md
  - Interfaces:
      - Command line: command-line.md
      - Python: python.md
      - napari: napari.md
  - Reference:
      - Refinement: refinement.md
      - Consensus: consensus.md
      - Formats: formats.md
      - Models: models.md
      - Training: training.md
      - Performance: performance.md
      - Python API: reference/delineo.md
  - Development:
      - Contributing: contributing.md
      - Architecture: architecture.md
      - Services: reference/services.md
