# docker build --build-arg VERSION=1.2.3 -t muster .
# docker run --network=host -v muster:/var/lib/muster -v /etc/muster.d:/etc/muster.d:ro muster
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -o /muster \
    -ldflags "-s -w ${VERSION:+-X github.com/muster-registry/muster/internal/version.Muster=$VERSION}" ./cmd/muster \
    && mkdir /empty

# There is no shell here. For script checks, copy the binary into an image that has their tools.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /muster /usr/local/bin/muster
COPY --from=build /empty /etc/muster.d
COPY --from=build --chown=65532:65532 /empty /var/lib/muster
VOLUME /var/lib/muster
EXPOSE 8300 8301 8301/udp 8500
ENTRYPOINT ["/usr/local/bin/muster"]
CMD ["agent", "-config-dir=/etc/muster.d", "-data-dir=/var/lib/muster"]
