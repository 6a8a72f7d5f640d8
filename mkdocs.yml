site_name: ramet
strict: true
validation:
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
nav:
  - index.md
  - Getting started:
      - installation.md
      - tutorial.md
      - guides.md
      - troubleshooting.md
  - Using ramet:
      - team.md
      - commands.md
      - tui.md
      - report.md
      - images.md
      - files.md
      - rewinding.md
      - worktrees.md
      - finer-merges.md
      - sandbox.md
      - permissions.md
      - code-mode.md
  - Configuration:
      - settings.md
      - models.md
      - local-model.md
      - roles.md
      - hooks.md
      - mcp.md
      - tracing.md
      - cluster.md
  - Python:
      - python.md
      - providers.md
      - events.md
      - api.md
  - Reference:
      - guarantees.md
      - limits.md
      - performance.md
      - design.md
