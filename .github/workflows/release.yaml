# A tag of `v` and the crate's version runs the tests, and then publishes what `make dist` builds as
# a GitHub release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/pull-request.yaml

  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # Only the chart needs a tool from conda-forge, and it is packaged on amd64.
      - uses: mamba-org/setup-micromamba@v3
        if: runner.arch == 'X64'
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: make dist
      - name: Check that the tag is the crate's version
        run: ls target/dist/certkeel-"${GITHUB_REF_NAME#v}"-linux-*
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: target/dist/certkeel-*
          if-no-files-found: error

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - run: release/krew-manifest dist "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" >dist/certkeel.yaml
      - run: sha256sum certkeel* >SHA256SUMS
        working-directory: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
