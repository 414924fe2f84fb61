name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
env:
  GH_TOKEN: ${{ github.token }}
jobs:
  draft:
    runs-on: ubuntu-24.04
    steps:
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes
  binary:
    needs: draft
    strategy:
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --release --locked
      - run: target/release/sqlvouch review --repo examples/shop migrations/0002_coupons.sql
      - run: |
          archive="sqlvouch-$GITHUB_REF_NAME-$(uname -s)-$(uname -m).tar.gz"
          tar -czf "$archive" LICENSE -C target/release sqlvouch
          gh release upload "$GITHUB_REF_NAME" "$archive"
      - run: pipx run maturin build --release --out wheels
      - run: gh release upload "$GITHUB_REF_NAME" wheels/*.whl
