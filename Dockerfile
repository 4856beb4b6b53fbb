ARG GO_IMAGE=golang:1.26
ARG MINIMAL_IMAGE=scratch
# Debian, or one of its kin.
ARG OVS_IMAGE=debian:bookworm-slim

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -X main.version=${VERSION}" -o /files/usr/bin/holdfast ./cmd/holdfast
# The plugins of container runtimes, at the same paths as in the Debian package.
RUN install -D -t /files/usr/libexec/netavark deploy/netavark/holdfast \
 && mkdir -p /files/opt/cni/bin && ln -s /usr/bin/holdfast /files/opt/cni/bin/

# For OVS networks and devices. OVS's daemons run elsewhere, so that this container's restart leaves their flows.
FROM ${OVS_IMAGE} AS ovs
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates kmod openvswitch-switch \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
COPY deploy/pf_bb_config /usr/bin/
COPY --from=build /files/ /
HEALTHCHECK --interval=30s --timeout=15s --start-period=60s CMD ["/usr/bin/holdfast", "status", "--wait", "10s"]
ENTRYPOINT ["/usr/bin/holdfast"]
CMD ["run"]

FROM ${MINIMAL_IMAGE} AS minimal
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /files/ /
HEALTHCHECK --interval=30s --timeout=15s --start-period=60s CMD ["/usr/bin/holdfast", "status", "--wait", "10s"]
ENTRYPOINT ["/usr/bin/holdfast"]
CMD ["run"]
