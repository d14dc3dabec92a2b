# docker build --build-arg VERSION=1.2.3 --build-arg COMMIT=$(git rev-parse HEAD) -t muster .
# docker run --network=host -v muster:/var/lib/muster -v /etc/muster.d:/etc/muster.d:ro muster
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION COMMIT
RUN package=github.com/muster-registry/muster/internal/version \
    && CGO_ENABLED=0 go build -trimpath -o /out/muster \
    -ldflags "-s -w ${VERSION:+-X $package.Muster=$VERSION} -X $package.commit=$COMMIT" ./cmd/muster \
    && ln -s muster /out/consul \
    && mkdir /empty

# There is no shell here. For script checks, copy the binary into an image that has their tools.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/ /usr/local/bin/
COPY --from=build /empty /etc/muster.d
COPY --from=build --chown=65532:65532 /empty /var/lib/muster
COPY --from=build /empty /consul/config
COPY --from=build --chown=65532:65532 /empty /consul/data
# With this, an agent uses those directories whatever its arguments, and reads the variables of Consul's image.
ENV MUSTER_IMAGE_ROOT=/
VOLUME /var/lib/muster
EXPOSE 8300 8301 8301/udp 8500
ENTRYPOINT ["/usr/local/bin/muster"]
CMD ["agent"]
