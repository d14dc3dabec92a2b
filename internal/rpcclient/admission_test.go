package rpcclient

import (
	"errors"
	"net"
	"sync"
	"testing"
)

func TestAgentThatGotALinkWhileItQueuedLetsOthersGoFirstOnce(t *testing.T) {
	for name, test := range map[string]struct {
		linksBefore, linksAfter int32
		words                   string // the server's, to each request
		requests                int
	}{
		"it still has none":     {0, 0, "WE", 1},
		"it got one":            {0, 1, "WE", 2},
		"there is no queue":     {0, 1, "E", 1},
		"one server came again": {2, 2, "WE", 1},
	} {
		c, requests := linkedTo(), 0
		c.admitted.Store(test.linksBefore)
		near, far := net.Pipe()
		var server sync.WaitGroup
		server.Go(func() {
			request := make([]byte, 1)
			for _, err := far.Read(request); err == nil; _, err = far.Read(request) {
				requests++
				c.admitted.Store(test.linksAfter)
				if _, err := far.Write([]byte(test.words)); err != nil {
					t.Error(err)
				}
			}
		})
		err := errors.Join(c.awaitAdmission(t.Context(), near, func() {}), near.Close())
		if server.Wait(); err != nil || requests != test.requests {
			t.Errorf("%s: it asked %d times, want %d; error %v", name, requests, test.requests, err)
		}
	}
}
