- id: dcompile-check
  name: dcompile check
  description: Validate the changed jobs, and the jobs that use a changed file or script.
  language: python
  entry: dcompile check
  files: \.(ya?ml|json|py)$ # a DeepSpeed config is JSON
  require_serial: true # parallel batches would each report a shared file's fault

- id: dcompile-build
  name: dcompile build
  description: Render the project, and fail until the rendered files are staged.
  language: python
  # pre-commit notices changes to tracked files only, so the script looks for new ones.
  entry: |
    sh -c '
    dcompile build "$@" || exit
    files() { git -c core.quotePath=false ls-files "$@"; }
    files --cached --others --exclude-standard ":(glob)**/.dcompile-files" |
      while read -r list; do
        output=${list%.dcompile-files}
        files --others -- ":(literal)${output:-.}" | while read -r file; do
          if [ "$file" = "$list" ] || grep -qFx -e "${file#"$output"}" "$list"; then
            echo "not staged: $file"
          fi
        done
      done | { ! grep .; }
    ' sh
  pass_filenames: false
  always_run: true # no file is passed for a deleted job
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: 3.2.0
