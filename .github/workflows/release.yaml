name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
      - run: cargo test --locked
      - name: Build the image
        run: |
          image=localhost/kube-authprobe:${GITHUB_REF_NAME#v}
          docker build --provenance=false -t "$image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          # The image holds no library, so only a static binary can answer.
          test "$(docker run --rm "$image" --version)" = "kube-authprobe ${GITHUB_REF_NAME#v}"
          mkdir dist
          docker save -o "dist/kube-authprobe-image-$ARCH.tar" "$image"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.arch }}
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    defaults:
      run:
        # A login shell has micromamba's programs on its path.
        shell: bash -leo pipefail {0}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - uses: mamba-org/setup-micromamba@v3
        with:
          environment-name: release
          create-args: -c conda-forge cosign=3.0.4 crane=0.21.6 syft=1.44.0
      - name: Sign the release, and push the image
        run: |
          crane auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          scripts/release "$GITHUB_REF_NAME" "ghcr.io/$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
          COSIGN_PRIVATE_KEY: ${{ secrets.COSIGN_PRIVATE_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
