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
      - uses: actions/checkout@v4
      - run: cargo test --locked
      - name: Build the image, and take the static binary from it
        run: |
          image=localhost/kube-authprobe:${GITHUB_REF_NAME#v}
          docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" -t "$image" .
          test "$(docker run --rm "$image" --version)" = "kube-authprobe ${GITHUB_REF_NAME#v}"
          mkdir dist
          docker cp "$(docker create "$image"):/kube-authprobe" "dist/kube-authprobe-linux-$ARCH"
          docker save -o "dist/kube-authprobe-image-$ARCH.tar" "$image"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum kube-authprobe-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes kube-authprobe-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
