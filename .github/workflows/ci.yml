name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Leave room in the address space for the sanitizers of GCC 12 and 13
        run: sudo sysctl vm.mmap_rnd_bits=28
      # It installs what it lacks, CUDA included, and needs no GPU.
      - run: .ci/run
