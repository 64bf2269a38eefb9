# The default target is the sidecar. `--target example` is the example webhook.
# The runtime image needs a glibc as new as the builder's, and libgcc.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin certkeel --example webhook

FROM ${RUNTIME_IMAGE} AS example
COPY --from=build /src/target/release/examples/webhook /webhook
USER 65532:65532
ENTRYPOINT ["/webhook"]

FROM ${RUNTIME_IMAGE}
COPY --from=build /src/target/release/certkeel /certkeel
USER 65532:65532
ENTRYPOINT ["/certkeel"]
