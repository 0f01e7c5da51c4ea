# Any Debian-like image with Rust, a C compiler and a static glibc will do.
ARG BUILDER=docker.io/library/rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN binary="$(scripts/build-static)" && cp "$binary" /kube-authprobe

FROM scratch
ARG VERSION=0.4.0
LABEL org.opencontainers.image.title="kube-authprobe" \
      org.opencontainers.image.description="Gets a Kubernetes control-plane client restarted when its authentication breaks" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /kube-authprobe /kube-authprobe
# A number, so that kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/kube-authprobe"]
