# Builds and tests each system's files, and for a tag such as v0.2.0 attaches them to a release.
#
# This workflow has NEVER RUN. `make lint` checks it with actionlint, and that is all.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container: python:3.11-bookworm
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: make test
      - run: make wheels
      - name: Use the wheels
        run: |
          pip install dist/*.whl
          cd examples/digits
          python ../../tests/use_wheels.py
      - uses: actions/upload-artifact@v4
        with:
          name: release-${{ matrix.runner }}
          path: dist/*.whl

  # The files for Windows are cross-built, so that those tested under Wine are made the same way.
  windows-build:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: make for-windows-tests windows-release
      - uses: actions/upload-artifact@v4
        with:
          name: release-windows
          path: dist/*
      - uses: actions/upload-artifact@v4
        with:
          name: windows-tests
          path: |
            build/windows/*.dll
            build/windows/*.exe
            build/windows/examples/*.dll
            build/windows/python/gimbal
            build/windows/tests/*.exe
            build/windows-libraries/packages
            build/windows-libraries/site

  windows:
    needs: windows-build
    runs-on: windows-2025
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v4
        with:
          name: windows-tests
          path: build
      - uses: actions/download-artifact@v4
        with:
          name: release-windows
          path: dist
      - run: pip install pytest onnx==1.22.0 pillow
      - run: python -X utf8 -m pytest tests/windows
      - name: Use the wheels
        run: |
          pip install dist/*.whl
          cd examples/digits
          python ../../tests/use_wheels.py

  macos:
    runs-on: macos-15
    env:
      MACOSX_DEPLOYMENT_TARGET: "13.0"
      # What is released must not need Homebrew's libraries.
      CMAKE_ARGS: -DGIMBAL_OPTIONAL_LIBRARIES=OFF
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Run the C tests
        run: |
          brew install cmocka
          cmake -B build/tests "$CMAKE_ARGS" -DGIMBAL_TESTS=ON -DCMAKE_PREFIX_PATH="$(brew --prefix)" \
            -DCMAKE_C_FLAGS="-isystem $(brew --prefix)/include"
          cmake --build build/tests -j 3
          ctest --test-dir build/tests -j 3 --output-on-failure
      - name: Build what is released
        run: |
          cmake -B build/release "$CMAKE_ARGS" -DCMAKE_INSTALL_PREFIX="$PWD/build/gimbal"
          cmake --build build/release -j 3
          cmake --install build/release
          cmake --install build/release --component compat
          cp LICENSE build/gimbal
          pip wheel --no-deps -w dist . python/stand_in
          tar -czf dist/gimbal-macos-arm64.tar.gz -C build gimbal
      - name: Use the wheels
        run: |
          pip install dist/*.whl
          cd examples/digits
          python ../../tests/use_wheels.py
      - uses: actions/upload-artifact@v4
        with:
          name: release-macos
          path: dist/*

  release:
    if: github.ref_type == 'tag'
    needs: [linux, windows, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: release-*
          merge-multiple: true
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag dist/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
