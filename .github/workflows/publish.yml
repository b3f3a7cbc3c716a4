name: Publish

on:
  workflow_call:
    inputs:
      artifact:
        description: A name that no other job of the run uses
        type: string
        required: true

jobs:
  pages:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    # A job that waits here may be replaced by a later one, which publishes its results too.
    concurrency: pages
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    permissions:
      contents: read
      pages: write
      id-token: write
    steps:
      - uses: actions/checkout@v5
      - run: python3 .github/fleet.py restore results/earlier
      - id: build
        if: hashFiles('results/**/*.jsonl') != ''
        run: pipx run nox -s publish
      - name: Summarise the fleet
        if: steps.build.outcome == 'success'
        run: |
          {
            printf '<details><summary>All machines, as published</summary>\n\n'
            .nox/publish/bin/gemmwatch status --markdown
            printf '\n</details>\n'
          } >> "$GITHUB_STEP_SUMMARY"
      - if: steps.build.outcome == 'success'
        uses: actions/upload-pages-artifact@v4
        with:
          name: ${{ inputs.artifact }}-${{ github.run_attempt }}
          path: .asv/html
      - id: deploy
        if: steps.build.outcome == 'success'
        uses: actions/deploy-pages@v4
        with:
          artifact_name: ${{ inputs.artifact }}-${{ github.run_attempt }}
