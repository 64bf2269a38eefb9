# Checks each pull request, each commit on main, and each release before it is published.
name: pull request

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # Holds plain `cargo test` to its promise: it runs with no root and no conda.
  unit:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo test --locked
      - run: cargo test --locked --no-default-features

  all:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          # The upgrade tests build the released commits.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - name: Remove Docker's containerd, which conflicts with the package that the lab installs
        run: sudo apt-get remove -y containerd.io
      - name: Give the checkout to root, since git and cargo refuse another user's repository
        run: sudo chown -R root "$GITHUB_WORKSPACE"
      # HOME tells rustup where the toolchain is.
      - run: sudo env "PATH=$PATH" "HOME=$HOME" .ci/run

  # This takes a release build, which is too slow for `make test`.
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: docker build -t certkeel .
      - run: docker run --rm certkeel --version
      - run: docker build --target example -t certkeel-example .
