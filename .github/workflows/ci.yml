name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  without-a-gpu:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - run: apt-get update && apt-get install -y bzip2 ca-certificates curl git python3-venv
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Get nvcc, for the CUDA backend's headers and the suite's kernels
        run: |
          micromamba create --yes --prefix /opt/cuda --override-channels -c conda-forge \
            cuda-version=12.9 cuda-nvcc-impl cuda-cudart-static cuda-driver-dev cuda-cuobjdump
          echo /opt/cuda/bin >>"$GITHUB_PATH"
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        with:
          name: bundle
          path: build/pagequilt-bundle.tar.gz
