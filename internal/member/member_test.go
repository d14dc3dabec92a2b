package member

import (
	"net/netip"
	"testing"

	"github.com/muster-registry/muster/internal/pb"
)

func TestLivingMemberCountsWhereverItIsListed(t *testing.T) {
	address := netip.MustParseAddrPort("192.0.2.1:8301")
	living := Member{ID: "id", Name: "Node", Status: Alive, Address: address, ServerPort: 8300}
	former := Member{ID: "id", Name: "node", Status: Left, Address: address, ServerPort: 8300}
	for _, members := range [][]Member{{living, former}, {former, living}} {
		var d Directory
		d.Set(members)
		if named, server := d.Named("NODE"), d.Server("id", "192.0.2.1:8300"); named != living || server != living {
			t.Errorf("among %v it finds %v by name, and %v as a server", members, named, server)
		}
	}
}

func TestNameOrIDAloneFindsNobody(t *testing.T) {
	var d Directory
	server := Member{ID: "id", Name: "node", Status: Alive, Address: netip.MustParseAddrPort("192.0.2.1:8301"), ServerPort: 8300}
	d.Set([]Member{server, {ID: "client", Name: "client"}})
	if got := d.Of(&pb.Node{Id: "id", Name: "node"}); got != server || len(d.Servers()) != 1 {
		t.Errorf("the node itself is %v, and the servers are %v", got, d.Servers())
	}
	if got := d.Of(&pb.Node{Id: "other", Name: "node"}); got != (Member{}) {
		t.Errorf("another node of its name is %v", got)
	}
	if got := d.Server("id", "192.0.2.2:8300"); got != (Member{}) {
		t.Errorf("its ID at another address is %v", got)
	}
}

func TestEmptyDirectoryHasEveryNodeFailedUntilItIsSet(t *testing.T) {
	var d Directory
	changed := d.Changed()
	if got := d.Named("node").Status; got != Failed {
		t.Errorf("an unknown node has the status %v", got)
	}
	d.Set(nil)
	select {
	case <-changed:
	default:
		t.Error("Set woke nobody")
	}
}
