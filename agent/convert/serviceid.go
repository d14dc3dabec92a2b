package convert

import "github.com/muster-registry/muster/catalog"

// In the catalog, the ID "consul" is that of a server's own instance. An agent's service that asks for it is stored
// under another, and has its own again on the routes under /v1/agent.
const displacedID = "_" + catalog.ServerServiceName

// StoredID gives the ID under which one of the agent's services is stored.
func StoredID(given string) string {
	if given == catalog.ServerServiceName {
		return displacedID
	}
	return given
}

// GivenID is the inverse of StoredID.
func GivenID(stored string) string {
	if stored == displacedID {
		return catalog.ServerServiceName
	}
	return stored
}
