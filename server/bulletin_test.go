package server

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/internal/wake"
)

func TestNewsReachesEveryLinkAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulletin()
		var links []wake.One
		for n := range 3 * spreadTo {
			told, _ := b.listen(fmt.Sprint(n))
			links = append(links, told)
		}
		go b.spread(t.Context())
		b.changed.Wake()
		for round := 1; round <= 3; round++ {
			synctest.Wait()
			told := 0
			for _, link := range links {
				told += len(link)
			}
			if told != round*spreadTo {
				t.Errorf("%d links are told after %d rounds, want %d", told, round, round*spreadTo)
			}
			time.Sleep(spreadEvery)
		}
	})
}

func TestSlackGoesByTheLinks(t *testing.T) {
	b := newBulletin()
	for n := range 1000 {
		b.listen(fmt.Sprint(n))
	}
	if slack := b.slack(); slack != 2*time.Second {
		t.Errorf("1000 links get a slack of %v, want 2s", slack)
	}
}
