package consensus

import (
	"errors"
	"io"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/rpc"
)

func TestRestoreIsSureOnlyOfWhatRaftHasNotRead(t *testing.T) {
	const all = -1
	for name, test := range map[string]struct {
		reads  int64
		takes  time.Duration
		answer error
		want   string
	}{
		"done":                  {all, 0, nil, "restored"},
		"slow":                  {all, 50 * time.Second, nil, "restored"},
		"not the leader":        {0, 0, raft.ErrNotLeader, "not restored"},
		"a full disk":           {1, 0, syscall.ENOSPC, "not restored"},
		"never taken up":        {0, time.Hour, nil, "not restored"},
		"leadership lost":       {all, 0, raft.ErrLeadershipLost, "unsure"},
		"no longer the leader":  {all, 0, errkind.ErrNotLeader, "unsure"},
		"no follower stores it": {all, time.Hour, nil, "unsure"},
	} {
		synctest.Test(t, func(t *testing.T) {
			err := replaceState(t.Context(), func(meta *raft.SnapshotMeta, from io.Reader, timeout time.Duration) error {
				if test.reads != all {
					from = io.LimitReader(from, test.reads)
				}
				n, err := io.Copy(io.Discard, from)
				if err != nil || test.reads == all && n != meta.Size || timeout != 0 {
					t.Errorf("%s: Raft read %d bytes of %d (%v), with a timeout of %v", name, n, meta.Size, err, timeout)
				}
				time.Sleep(test.takes)
				return test.answer
			}, 1, func(to io.Writer) error {
				_, err := io.WriteString(to, "a snapshot")
				return err
			})

			got := "unsure"
			if err == nil {
				got = "restored"
			} else if errors.Is(err, api.ErrNotRestored) || rpc.NotProposed(err) {
				got = "not restored"
			}
			if got != test.want {
				t.Errorf("%s: %s (%v), want %s", name, got, err, test.want)
			}
			time.Sleep(test.takes)
		})
	}
}
