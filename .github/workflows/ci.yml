name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # make apicheck and make test-mixed build the last release.
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.x
          cache-dependency-path: "**/go.sum"
      - uses: mamba-org/setup-micromamba@v2
      - name: Compare the API with the base branch
        if: github.event_name == 'pull_request'
        run: make apicheck BASE=HEAD^
      # Chromium's sandbox needs user namespaces, which Ubuntu 24.04 denies to a program
      # without an AppArmor profile. The runner's Chromium has none, and would not start.
      - name: Let Chromium start its sandbox
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install the servers and run make ci
        run: bash .ci/run
