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
      url: ${{ steps.deploy.outputs.url }}
    permissions:
      contents: read
      pages: write
      id-token: write
    steps:
      - uses: actions/checkout@v5
      - id: restore
        run: |
          commit=$(python3 .github/fleet.py restore results/earlier)
          echo "commit=$commit" >> "$GITHUB_OUTPUT"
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
      - id: upload
        if: steps.build.outcome == 'success'
        uses: actions/upload-pages-artifact@v4
        with:
          name: ${{ inputs.artifact }}-${{ github.run_attempt }}
          path: .asv/html
      - id: deploy
        if: steps.build.outcome == 'success'
        timeout-minutes: 10 # as long as actions/deploy-pages would wait
        env:
          GITHUB_TOKEN: ${{ github.token }}
          ARTIFACT: ${{ steps.upload.outputs.artifact_id }}
          RESULTS: ${{ steps.restore.outputs.commit }}
        run: |
          url=$(python3 .github/pages.py "$ARTIFACT" "$RESULTS")
          echo "url=$url" >> "$GITHUB_OUTPUT"
