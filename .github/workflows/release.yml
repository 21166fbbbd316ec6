name: Release

# A tag builds and publishes. A manual run only builds.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Check that the tag names the version
        if: github.ref_type == 'tag'
        shell: bash
        run: grep -F "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
      - run: python -m pip install nox
      - run: python -m nox -s build_wheels -- --route cibuildwheel --python all
      - if: matrix.runner == 'ubuntu-24.04'
        run: python -m nox -s sdist
      - uses: actions/upload-artifact@v4
        with:
          name: built-${{ matrix.runner }}
          path: |
            wheelhouse/*.whl
            wheelhouse/*.tar.gz
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write # trusted publishing
      contents: write # the release page
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: built-*
          merge-multiple: true
          path: dist
      - run: cd dist && sha256sum -- * > ../SHA256SUMS
      - uses: pypa/gh-action-pypi-publish@release/v1
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes SHA256SUMS dist/*
        env:
          GH_TOKEN: ${{ github.token }}
