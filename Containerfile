# Both binaries. The exporter loads the host's NVML, which NVIDIA's container runtime mounts, so the image needs glibc.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p gpuscale && cargo build --locked --release -p gpuscale-exporter

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/gpuscale /source/target/release/gpuscale-exporter /usr/bin/
USER 65532:65532
ENTRYPOINT ["gpuscale"]
