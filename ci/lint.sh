#!/usr/bin/env bash
# Checks the action and the example workflow with actionlint, which reads only workflows and the local actions that
# they use. So the example is made to use this action, and the action's steps are made into a workflow.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
workflows=$scratch/.github/workflows
mkdir -p "$workflows" "$scratch/.git"
cp action.yml "$scratch"
sed 's|uses: OWNER/backspan@REVISION|uses: ./|' docs/examples/step-time.yml >"$workflows/example.yml"
grep -q 'uses: \./' "$workflows/example.yml"
{
  printf 'on:\n  workflow_dispatch:\n'
  sed -n '/^inputs:/,/^outputs:/p' action.yml | sed '$d; s/^./    &/'
  printf 'jobs:\n  action:\n    runs-on: ubuntu-latest\n'
  sed -n '/^  steps:/,$p' action.yml | sed 's/^/  /'
} >"$workflows/steps.yml"

shellcheck ci/lint.sh
cd "$scratch"
actionlint
