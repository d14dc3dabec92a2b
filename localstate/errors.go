package localstate

import (
	"fmt"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
)

func unknownService(id string) error {
	return errkind.Errorf(errkind.ErrNotFound, "Unknown service ID %q. Give the ID that it was registered with, not its name", id)
}

func owner(serviceID string) string {
	if serviceID == "" {
		return "the node"
	}
	return fmt.Sprintf("service %q", serviceID)
}

var errTooManyItems = errkind.Invalidf("this node would have more than %d services and checks", catalog.MaxItemsPerNode)

func tooManyChecks(serviceID string) error {
	return errkind.Invalidf("service %q would have more than %d checks", serviceID, catalog.MaxChecksPerService)
}
