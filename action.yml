name: archbuild verify
description: Fails if a CUDA or HIP wheel does not serve the GPUs, the driver and the size that you require.

inputs:
  path:
    description: Wheels, directories or binaries, one on each line. A directory of wheels stands for each of them.
    default: dist
  require:
    description: The GPUs that must run it without JIT, such as "A100;RTX 4090;H100".
  driver:
    description: The oldest NVIDIA driver on which it must load, such as 550.
  max-size:
    description: The most that each wheel may take, such as 100MB.
  allow:
    description: The failures to accept, with one CODE or CODE:GLOB on each line.
  baseline:
    description: An earlier release, whose failures are accepted.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      id: python
      with:
        python-version: "3.12"
        update-environment: false
    - shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/archbuild"
        "$PYTHON" -m pip --python "$RUNNER_TEMP/archbuild" install --quiet "$GITHUB_ACTION_PATH"
    # The inputs arrive as variables, so that none is read as a part of the script.
    - shell: bash
      env:
        PATHS: ${{ inputs.path }}
        REQUIRE: ${{ inputs.require }}
        DRIVER: ${{ inputs.driver }}
        MAX_SIZE: ${{ inputs.max-size }}
        ALLOW: ${{ inputs.allow }}
        BASELINE: ${{ inputs.baseline }}
      run: |
        arguments=(${REQUIRE:+"--require=$REQUIRE"} ${DRIVER:+"--driver=$DRIVER"})
        arguments+=(${MAX_SIZE:+"--max-size=$MAX_SIZE"} ${BASELINE:+"--baseline=$BASELINE"})
        while read -r line; do arguments+=(${line:+"--allow=$line"}); done <<<"$ALLOW"
        arguments+=(--)
        while read -r line; do arguments+=(${line:+"$line"}); done <<<"$PATHS"
        scripts=$([ "$RUNNER_OS" = Windows ] && echo Scripts || echo bin)
        "$RUNNER_TEMP/archbuild/$scripts/archbuild" verify "${arguments[@]}"
