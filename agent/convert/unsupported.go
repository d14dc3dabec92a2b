package convert

import (
	"encoding/json"
	"slices"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/document"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

// Scope refuses a namespace, partition or peer other than the only one that Muster has.
func Scope(namespace, partition, peer string) error {
	switch {
	case namespace != "" && namespace != "default":
		return errkind.Invalidf("Namespace %.64q: Muster has no namespaces; leave it out", namespace)
	case partition != "" && partition != "default":
		return errkind.Invalidf("Partition %.64q: Muster has no partitions; leave it out", partition)
	case peer != "":
		return errkind.Invalidf("PeerName %.64q: Muster has no cluster peering; leave it out", peer)
	}
	return nil
}

func refuseMesh(s *api.AgentService) error {
	switch {
	case s.Kind != "" && s.Kind != "typical":
		return errkind.Invalidf("Kind %.64q belongs to the service mesh, which Muster does not have; leave it out", s.Kind)
	case says(s.Connect):
		return errkind.Invalidf("Connect belongs to the service mesh, which Muster does not have; leave it out")
	case says(s.Proxy):
		return errkind.Invalidf("Proxy belongs to the service mesh, which Muster does not have; leave it out")
	case says(s.AI):
		return errkind.Invalidf("AI is not supported; leave it out")
	}
	return nil
}

// says reports whether a field holds more than the empty values that clients send for a feature they do not use.
func says(field json.RawMessage) bool {
	if len(field) == 0 {
		return false
	}
	node, err := document.ParseJSON(field)
	return err != nil || holdsValue(*node)
}

func holdsValue(n document.Node) bool {
	switch n.Kind {
	case document.Bool:
		return n.Text == "true"
	case document.Number:
		return n.Text != "0"
	case document.String:
		return n.Text != ""
	default:
		return slices.ContainsFunc(n.Children, func(child document.Node) bool {
			// An empty sidecar block asks for a sidecar with every default.
			return holdsValue(child) || child.Kind == document.Object && document.FoldKey(child.Key) == "sidecarservice"
		})
	}
}

// refuseCheckTypes refuses a check that Consul would run as a type that Muster lacks.
func refuseCheckTypes(reg *api.CheckRegistration, kind pb.CheckType) error {
	switch {
	case kind == pb.CheckType_HTTP, kind == pb.CheckType_TCP, kind == pb.CheckType_UDP, kind == pb.CheckType_GRPC:
	case reg.DockerContainerID != "":
		return errkind.Invalidf("DockerContainerID: Muster has no Docker checks; run `docker exec` from Args")
	case reg.H2PING != "":
		return errkind.Invalidf("H2PING: Muster has no such check; use HTTP, GRPC or TCP")
	case reg.OSService != "":
		return errkind.Invalidf("OSService: Muster has no such check; ask the service manager from Args")
	case reg.Script != "" && kind != pb.CheckType_SCRIPT:
		return errkind.Invalidf("Script is no longer read; give the command as a list in Args")
	}
	return nil
}
