# The default target is the sidecar. `--target example` is the example webhook.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
# Linked statically, so that any runtime image will do. Naming the target keeps that flag away from the macros.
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
