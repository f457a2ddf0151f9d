name: Step time
on: pull_request

permissions:
  contents: read

jobs:
  step-time:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - id: backspan
        uses: OWNER/backspan@REVISION
        with:
          script: train.py
          args: --batch-size 64
          fail-slower: 5
      - if: failure() && steps.backspan.outputs.run-files
        uses: actions/upload-artifact@v4
        with:
          name: backspan-runs
          path: ${{ steps.backspan.outputs.run-files }}
