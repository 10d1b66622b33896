repos:
  - repo: https://example.com/YOUR-COPY-OF/dcompile.git
    rev: YOUR-COMMIT # the same as in .github/workflows/ci.yaml
    hooks:
      - id: dcompile-check
        args: [--strict]
      - id: dcompile-build
