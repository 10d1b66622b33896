name: dcompile

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # The same commit as in .pre-commit-config.yaml.
      - run: pip install git+https://example.com/YOUR-COPY-OF/dcompile.git@YOUR-COMMIT
      - name: Validate the jobs
        run: dcompile check --strict --output-format github
      - name: Compare rendered/ with the jobs
        run: dcompile build --check
