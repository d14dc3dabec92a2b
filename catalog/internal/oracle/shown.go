package oracle

import (
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/pb"
)

// The outputs of checks that readers are shown otherwise than they are stored.
const (
	aliveOutput       = "Agent alive and reachable"
	failedOutput      = "No server has heard from the agent within its node_ttl"
	unrenewableOutput = "This check has a TTL, and no agent to take its heartbeats; register it with an agent, or again without the TTL"
)

// WithStatus returns a copy of a check that has another status.
func WithStatus(check *pb.Check, status pb.Status, output string) *pb.Check {
	check = proto.CloneOf(check)
	check.Status, check.Output, check.Expiry = status, output, nil
	return check
}

// OnFailedNode returns a check as it is shown while its node has failed.
func OnFailedNode(check *pb.Check) *pb.Check {
	switch {
	case check.Id == SerfCheckID:
		return WithStatus(check, pb.Status_CRITICAL, failedOutput)
	case check.Status == pb.Status_CRITICAL:
		return check
	}
	return WithStatus(check, pb.Status_CRITICAL, "The node has failed. This check was "+check.Status.Word()+" when its agent was last heard")
}

// OnLivingNode returns a check as it is shown while its node lives, even if the catalog still records a failure.
func OnLivingNode(check *pb.Check) *pb.Check {
	if check.Id == SerfCheckID && check.Status != pb.Status_PASSING {
		return WithStatus(check, pb.Status_PASSING, aliveOutput)
	}
	return check
}

func serfOutput(status pb.Status) string {
	if status == pb.Status_PASSING {
		return aliveOutput
	}
	return failedOutput
}

// unrenewable reports whether a check claims health for a TTL that nothing can renew. Only an external
// check has a definition. One with a TTL is refused today, but a stored catalog may hold it.
func unrenewable(check *pb.Check) bool {
	return check.Definition.GetTtl() > 0 && check.Status != pb.Status_CRITICAL
}
