# The same files as `make images` packs. From the top of the repository:
#   docker build -f deploy/images/Dockerfile --target agent -t REGISTRY/unmoor-agent:VERSION .
#   docker build -f deploy/images/Dockerfile --target coordinator -t REGISTRY/unmoor-coordinator:VERSION .
FROM rust:1.95.0-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --workspace --locked --release --bin unmoor-agent --bin unmoor-coordinator --bin kubectl-unmoor \
 && deploy/images/root /images/agent target/release/unmoor-agent \
 && deploy/images/root /images/coordinator target/release/unmoor-coordinator target/release/kubectl-unmoor

FROM scratch AS agent
COPY --from=build /images/agent /
ENV PATH=/usr/bin
USER 0:0
ENTRYPOINT ["/usr/bin/unmoor-agent"]

FROM scratch AS coordinator
COPY --from=build /images/coordinator /
ENV PATH=/usr/bin
USER 65532:65532
ENTRYPOINT ["/usr/bin/unmoor-coordinator"]
