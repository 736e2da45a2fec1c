# A tag such as v0.2.0 makes a draft release, with an archive and a wheel for each system. Started
# by hand, this only builds them. The wheels go to PyPI if the repository's variable
# PUBLISH_TO_PYPI is `true`, which needs this workflow to be a trusted publisher there.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
          - { runner: windows-11-arm, target: aarch64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - name: Check that the tag is the crate's version
        if: github.ref_type == 'tag'
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install musl's compiler
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -q
          sudo apt-get install -qy musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >> "$GITHUB_ENV"
      - name: Link the C run time statically
        if: runner.os == 'Windows'
        run: echo 'RUSTFLAGS=-Ctarget-feature=+crt-static' >> "$GITHUB_ENV"

      - name: Build the archive
        run: |
          cargo build --locked --release --target "$TARGET"
          .ci/archive "target/$TARGET/release" "$TARGET" dist
      - run: pip install maturin==1.17.3
      # A profile fits only a build with the same symbol names, so this one too goes through maturin
      # and Zig. But Zig cannot link an instrumented program, which rules out `maturin build --pgo`.
      - name: Record a profile that guides the optimization of the wheel
        if: runner.os == 'Linux'
        run: |
          pip install ziglang==0.15.2
          rustup component add llvm-tools
          RUSTFLAGS="-Cprofile-generate=$RUNNER_TEMP/counts -Clinker=cc" \
            maturin build --release --zig --auditwheel skip --out "$RUNNER_TEMP/instrumented"
          python -m zipfile -e "$RUNNER_TEMP"/instrumented/*.whl "$RUNNER_TEMP/instrumented"
          chmod +x "$RUNNER_TEMP"/instrumented/*.data/scripts/quicksym
          .ci/train "$RUNNER_TEMP"/instrumented/*.data/scripts/quicksym
          "$(rustc --print target-libdir)/../bin/llvm-profdata" merge -o "$RUNNER_TEMP/merged.profdata" "$RUNNER_TEMP/counts"
          echo "RUSTFLAGS=-Cprofile-use=$RUNNER_TEMP/merged.profdata" >> "$GITHUB_ENV"
      # Linux's wheel uses glibc, whose allocator is faster than musl's. Zig links it for 2.17.
      - name: Build the wheel
        run: |
          if [ "$RUNNER_OS" = Linux ]; then
            maturin build --release --zig --compatibility manylinux2014 --out dist
          else
            maturin build --release --target "$TARGET" --out dist
          fi
          pip install --no-index dist/*.whl
          quicksym --version
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum quicksym-* > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes 'See CHANGELOG.md.' quicksym-* SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}

  pypi:
    if: vars.PUBLISH_TO_PYPI == 'true'
    needs: release
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: mkdir dist && mv ./*.whl dist
      - uses: pypa/gh-action-pypi-publish@release/v1
