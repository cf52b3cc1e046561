# Build from the repository's root: docker build --file deploy/Dockerfile --tag IMAGE .

FROM docker.io/library/rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /source
COPY . .
RUN --mount=type=cache,id=ebbtide-crates-$TARGETARCH,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=ebbtide-target-$TARGETARCH,target=/source/target,sharing=locked \
    cargo build --profile image --locked --package ebbtide --bin ebbtide && \
    deploy/assemble target/image/ebbtide /image

FROM scratch
LABEL org.opencontainers.image.title="ebbtide" \
      org.opencontainers.image.description="A Kubernetes node autoscaler" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /image/ /
ENV PATH=/usr/bin SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/bin/ebbtide"]
