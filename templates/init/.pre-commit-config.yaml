# Run `pre-commit install` once. The hooks use the dcompile that is on PATH.
repos:
  - repo: local
    hooks:
      - id: dcompile-check
        name: dcompile check
        language: system
        entry: dcompile check
        files: \.(ya?ml|json|py)$
        require_serial: true

      # This does nothing until you add rendered/ to git.
      - id: dcompile-build
        name: dcompile build
        language: system
        entry: sh -c '[ -z "$(git ls-files "*.dcompile-files")" ] || dcompile build --hook "$@"' sh
        exclude: ^-
        require_serial: true
        always_run: true
        stages: [pre-commit, pre-merge-commit, manual]
