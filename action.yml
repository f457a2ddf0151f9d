name: Backspan
description: Fail a pull request that makes a training step slower, and name the line that does.

inputs:
  script:
    description: The training script, or FILE:FUNCTION, or torchrun.
    required: true
  args:
    description: The script's arguments. Quotes group words as in a shell, and nothing is expanded.
    default: ""
  against:
    description: The revision to compare with. By default the base of the pull request, or the commit before the push.
    default: ""
  fail-slower:
    description: The slowdown, in percent, that fails the step.
    default: "5"
  fail-gradients:
    description: Whether to fail unless the gradients match.
    default: "false"
  fail-memory:
    description: The growth of the peak memory, in percent, that fails the step. By default it is not checked.
    default: ""
  allow-undecided:
    description: Whether to pass when the time budget ends with no answer.
    default: "false"
  time-budget:
    description: How many seconds the measurement may take.
    default: ""
  options:
    description: Further options of `backspan run`, such as `--step-on backward` or `-m`.
    default: ""
  working-directory:
    description: The folder to run in.
    default: .
  python:
    description: The interpreter that has torch and the script's other dependencies.
    default: python

outputs:
  result:
    description: One of passed, failed, undecided, no-base and error.
    value: ${{ steps.gate.outputs.result }}
  run-files:
    description: The folder that holds the run files of both sides.
    value: ${{ steps.gate.outputs.run-files }}

runs:
  using: composite
  steps:
    # Backspan gets an environment of its own, so that the packages that are measured keep their versions.
    - name: Install Backspan
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_PYTHON: ${{ inputs.python }}
      run: |
        "$INPUT_PYTHON" -m venv "$RUNNER_TEMP/backspan-env"
        "$RUNNER_TEMP/backspan-env/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
    - name: Compare the step with its base
      id: gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_SCRIPT: ${{ inputs.script }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_AGAINST: ${{ inputs.against }}
        INPUT_FAIL_SLOWER: ${{ inputs.fail-slower }}
        INPUT_FAIL_GRADIENTS: ${{ inputs.fail-gradients }}
        INPUT_FAIL_MEMORY: ${{ inputs.fail-memory }}
        INPUT_ALLOW_UNDECIDED: ${{ inputs.allow-undecided }}
        INPUT_TIME_BUDGET: ${{ inputs.time-budget }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_PYTHON: ${{ inputs.python }}
      run: |
        "$RUNNER_TEMP/backspan-env/bin/python" "$GITHUB_ACTION_PATH/ci/gate.py"
