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

  plan:
    # The token of a fork's pull request cannot comment.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge that GitHub checks out, and its first parent: the base branch
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install git+https://example.com/YOUR-COPY-OF/dcompile.git@YOUR-COMMIT
      - name: Say what merging would start, change and remove
        run: dcompile plan --base HEAD~ --output-format markdown > "$RUNNER_TEMP/plan.md"
      - name: Post the plan
        run: gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$RUNNER_TEMP/plan.md"
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
