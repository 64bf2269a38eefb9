# The default target is the sidecar. `--target example` is the example webhook.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
# The binaries are static, so that any runtime image will do. With --target, cargo does not pass
# RUSTFLAGS to procedural macros, which cannot be static.
RUN target=$(rustc --print host-tuple) && \
    RUSTFLAGS="-C target-feature=+crt-static" \
    cargo build --locked --release --target "$target" --bin certkeel --example webhook && \
    mv "target/$target/release" /out

FROM ${RUNTIME_IMAGE} AS example
COPY --from=build /out/examples/webhook /webhook
USER 65532:65532
ENTRYPOINT ["/webhook"]

FROM ${RUNTIME_IMAGE}
COPY --from=build /out/certkeel /certkeel
USER 65532:65532
ENTRYPOINT ["/certkeel"]
