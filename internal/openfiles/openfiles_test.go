package openfiles

import "testing"

func TestSharesLeaveAReserve(t *testing.T) {
	for _, limit := range []int{256, 1024, 4096, 65536, Unlimited} {
		s := Share(limit)
		if reserve := limit - s.Probes - s.Connections - s.Gossip; reserve < minReserve {
			t.Errorf("%+v leaves %d of %d", s, reserve, limit)
		}
	}
	// The unit file's limit must hold 20,000 blocking queries beside the links of 10,000 agents.
	if s := Share(65536); s.Connections < 32_000 {
		t.Errorf("got %+v", s)
	}
}
