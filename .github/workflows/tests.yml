# Anyone's pull request starts this workflow, so it runs only on GitHub's own runners.
name: Tests

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for torch's CUDA libraries
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Install actionlint
        run: |
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          echo "$(go env GOPATH)/bin" >> "$GITHUB_PATH"
      - run: .ci/run

  metal:
    strategy:
      fail-fast: false
      matrix:
        include:
          - backend: torch-mps
            tests: mps
          - backend: mlx
            tests: mlx
    name: ${{ matrix.backend }} on Metal
    runs-on: macos-15 # MPS is reported to give wrong results on macos-26 runners
    timeout-minutes: 60
    env:
      BACKEND: ${{ matrix.backend }}
      TESTS: ${{ matrix.tests }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: |
          python -m pip install "pip>=25.1" # the first with dependency groups
          python -m pip install --editable . --group test
      - id: gpu
        name: Require the GPU, without which the tests would skip and MLX would use the CPU
        shell: python
        run: |
          import os
          import sys

          from gemmwatch.backends.opening import open_backend
          from gemmwatch.records.record import Scale

          device = open_backend(os.environ["BACKEND"]).device
          print(device.describe())
          if device.scale is Scale.CPU:
              sys.exit(f"{device.name} finds no GPU")
      - id: tests
        name: Run the device tests
        run: python -m pytest tests/backends/test_devices.py -rs -k "$TESTS"
      - id: check
        name: Judge the kernels
        if: ${{ !cancelled() && steps.gpu.outcome == 'success' }}
        run: python -m gemmwatch check --backend "$BACKEND" --fail-on new --json check.json
      - if: always()
        uses: actions/upload-artifact@v5
        with:
          name: check-${{ matrix.backend }}
          path: check.json
          if-no-files-found: ignore
          overwrite: true
