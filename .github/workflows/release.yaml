# Makes a release from a tag such as v0.1.0. docs/releases.md says what it needs. The work is in release/.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: release/version "$GITHUB_REF_NAME"
      - run: ': "${REGISTRY:?set this repository variable to the host of a registry}"'
        env:
          REGISTRY: ${{ vars.REGISTRY }}

  programs:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {runner: macos-15-intel, target: x86_64-apple-darwin}
          - {runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    env:
      TRIPLE: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'Linux'
        run: sudo .ci/install-packages musl-tools
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TRIPLE"
      - run: release/build "$TRIPLE" dist
      - uses: actions/upload-artifact@v4
        with: {name: "programs-${{ matrix.target }}", path: dist, if-no-files-found: error}

  images:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: sudo .ci/install-packages buildah
      - run: >-
          release/image ${{ matrix.arch }} "$RUNNER_TEMP/images"
          --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - uses: actions/upload-artifact@v4
        with: {name: "image-${{ matrix.arch }}", path: "${{ runner.temp }}/images", if-no-files-found: error}

  publish:
    needs: [programs, images]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {pattern: programs-*, path: dist, merge-multiple: true}
      - uses: actions/download-artifact@v4
        with: {pattern: image-*, path: images, merge-multiple: true}
      - id: tools
        uses: mamba-org/setup-micromamba@v2
        with: {environment-name: release, create-args: kubernetes-helm=4.2 syft=1.44, init-shell: none}
      - name: Set up
        run: |
          sudo .ci/install-packages buildah
          echo "$TOOLS/bin" >>"$GITHUB_PATH"
          echo "PREFIX=$REGISTRY/${NAMESPACE,,}" >>"$GITHUB_ENV"
        env:
          TOOLS: ${{ steps.tools.outputs.environment-path }}
          NAMESPACE: ${{ vars.REGISTRY_NAMESPACE || github.repository_owner }}
      - name: Make the chart, the SBOM, the krew manifest and the checksums
        run: |
          home=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          release/complete "$PREFIX/ebbtide" "$home" "$home/releases/download/$GITHUB_REF_NAME" dist
      - name: Push the image and the chart
        run: |
          buildah login --username "$USERNAME" --password-stdin "$REGISTRY" <<<"$PASSWORD"
          helm registry login --username "$USERNAME" --password-stdin "$REGISTRY" <<<"$PASSWORD"
          release/push-image "$PREFIX/ebbtide" images
          helm push dist/ebbtide-*.tgz "oci://$PREFIX/charts"
        env:
          USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
          # The workflow's own token goes to the registry only if no other user is named.
          PASSWORD: ${{ vars.REGISTRY_USERNAME == '' && github.token || secrets.REGISTRY_PASSWORD }}
      - name: Publish the files
        run: |
          flags=(--verify-tag --notes "See $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md")
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/*
        env:
          GH_TOKEN: ${{ github.token }}
