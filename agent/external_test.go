package agent_test

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/pb"
)

func TestExternalCheckWithATTLIsRefusedByAgentsAndServers(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Options{}).Servers[0]
	const words = `check "beat": an external check cannot have a TTL`
	for _, check := range []api.HealthCheck{
		{Name: "beat", Definition: api.CheckDefinition{TTL: api.Duration(time.Second)}},
		{Name: "beat", Definition: api.CheckDefinition{TTL: api.Duration(time.Second), TCP: "192.0.2.1:80"}},
		{Name: "beat", Type: "ttl"},
	} {
		err := server.Client.Catalog().Register(t.Context(), api.CatalogRegistration{Node: "outside", Address: "192.0.2.1", Check: &check})
		if api.StatusCode(err) != http.StatusBadRequest || !strings.Contains(err.Error(), words) {
			t.Errorf("the agent answered %+v with %v", check, err)
		}
	}

	address := netip.AddrPortFrom(server.Config.AdvertiseAddr, server.Config.ServerPort).String()
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(t, err)
	defer func() { must(t, conn.Close()) }()
	for _, check := range []*pb.Check{
		{Id: "beat", Status: pb.Status_PASSING, Type: pb.CheckType_TTL},
		{Id: "beat", Status: pb.Status_PASSING, Type: pb.CheckType_HTTP, Definition: &pb.CheckDefinition{Ttl: int64(time.Second)}},
	} {
		registration := &pb.Registration{Node: &pb.Node{Name: "outside", Address: "192.0.2.1"}, Checks: []*pb.Check{check}}
		_, err := pb.NewRegistryClient(conn).Write(t.Context(), &pb.WriteRequest{Write: &pb.WriteRequest_Register{Register: registration}})
		if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), words) {
			t.Errorf("the server answered %v with %v", check, err)
		}
	}
}
