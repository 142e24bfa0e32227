name: test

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
  test:
    name: PostgreSQL ${{ matrix.postgres }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        postgres: [16, 17, 18]
    steps:
      - uses: actions/checkout@v4

      - name: Add PostgreSQL's apt repository
        run: |
          sudo apt-get update
          sudo apt-get install -y postgresql-common
          sudo /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y

      # A newer clippy has new warnings, which would fail a change that did not cause them.
      - name: Install the Rust that Cargo.toml names
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile default
          rustup default "$version"

      - run: make test PG_CONFIG=${{ matrix.postgres }}

      - if: matrix.postgres == 18
        run: make upstream PG_CONFIG=${{ matrix.postgres }}

      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs-${{ matrix.postgres }}
          path: target/failed-tests
          if-no-files-found: ignore
