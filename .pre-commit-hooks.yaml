- id: dcompile-check
  name: dcompile check
  description: Validate the changed jobs, and the jobs that use a changed file or script.
  language: python
  entry: dcompile check
  files: \.(ya?ml|json|py)$ # a DeepSpeed config is JSON
  require_serial: true # parallel batches would each report a shared file's fault

- id: dcompile-build
  name: dcompile build
  description: Render the changed jobs of each project, and fail until the rendered files are staged.
  language: python
  entry: dcompile build --hook
  exclude: ^- # such a name would be read as an option; the hook asks git for the staged files too
  require_serial: true
  always_run: true # no file is passed for a deleted job
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: 3.2.0
