package checks

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/muster-registry/muster/internal/pb"
)

// splitGRPCTarget splits host:port/service. With no service, the probe asks about the whole server.
func splitGRPCTarget(target string) (address, service string) {
	address, service, _ = strings.Cut(target, "/")
	return address, service
}

func probeGRPC(ctx context.Context, def *pb.CheckDefinition, tlsConfig *tls.Config) outcome {
	subject := "gRPC check " + def.GetTarget()
	if err := askGRPC(ctx, def, tlsConfig); err != nil {
		return failed(ctx, subject, err)
	}
	return passed("%s: success", subject)
}

func askGRPC(ctx context.Context, def *pb.CheckDefinition, tlsConfig *tls.Config) (err error) {
	address, service := splitGRPCTarget(def.GetTarget())
	security := insecure.NewCredentials()
	if def.GetUseTls() {
		security = credentials.NewTLS(tlsConfig)
	}
	conn, err := grpc.NewClient("passthrough:///"+url.PathEscape(address),
		grpc.WithTransportCredentials(security),
		grpc.WithUserAgent(userAgent),
		grpc.WithMaxHeaderListSize(maxHeaderBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxBodyBytes)),
	)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()

	reply, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: service})
	if err != nil {
		return err
	}
	if reply.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		return fmt.Errorf("the status is %s", reply.GetStatus())
	}
	return nil
}
