defaults:
  - optimizer: sgd
  - override hydra/job_logging: stdout
  - _self_

steps: 100

# Every process runs Hydra, and all would write to one folder.
hydra:
  output_subdir: null
  run: {dir: .}
