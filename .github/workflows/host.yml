name: One host

on:
  workflow_call:
    inputs:
      host:
        type: string
        required: true
      build:
        type: string
        required: true

jobs:
  measure:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: [self-hosted, "gemmwatch-${{ inputs.host }}"]
    timeout-minutes: 360
    permissions:
      contents: read # it runs upstream's newest code, so it may write nothing
    steps:
      - uses: actions/checkout@v5
      - name: Restore what is recorded, so that it is not measured again
        run: python3 .github/fleet.py restore results/earlier
      - name: Measure
        timeout-minutes: 345 # leaves time to upload what a stuck run has finished
        env:
          BENCH_HOST: ${{ inputs.host }}
          BENCH_BUILD: ${{ inputs.build }}
        run: nox -s "bench-$BENCH_HOST" -- --build "$BENCH_BUILD" --fail-on new
      - name: Summarise
        if: ${{ !cancelled() && hashFiles('results/**/*.jsonl') != '' }}
        continue-on-error: true # a host without any results has failed already
        env:
          BENCH_HOST: ${{ inputs.host }}
        run: |
          ".nox/bench-$BENCH_HOST/bin/gemmwatch" status --markdown --host "$BENCH_HOST" >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v5
        with:
          name: results-${{ inputs.host }}
          path: |
            results
            !results/earlier
          if-no-files-found: ignore
          overwrite: true

  merge:
    needs: measure
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v6
        with:
          pattern: results-${{ inputs.host }} # unlike a name, it may match nothing
          merge-multiple: true
          path: ${{ runner.temp }}/incoming
      - run: python3 .github/fleet.py merge "$RUNNER_TEMP/incoming"

  publish:
    needs: merge
    if: ${{ !cancelled() }}
    uses: ./.github/workflows/publish.yml
    with:
      artifact: site-${{ inputs.host }}
    permissions:
      contents: read
      pages: write
      id-token: write
