# The checks of `nox -s lint`. `pre-commit clean` makes the hooks install the latest tools again.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: python
        additional_dependencies: [ruff]
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: python
        additional_dependencies: [ruff]
        types: [python]
        require_serial: true
      - id: import-linter
        name: import layers
        entry: lint-imports --no-cache
        language: python
        additional_dependencies: [import-linter]
        files: ^arraymetrics/
        pass_filenames: false
