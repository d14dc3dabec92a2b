package rpcclient

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
)

// restoreStream takes some chunks, and then has an answer.
type restoreStream struct {
	pb.Registry_RestoreSnapshotClient
	room   int
	answer error
	closed bool
}

func (s *restoreStream) Send(*pb.Chunk) error {
	if s.room == 0 {
		return io.EOF
	}
	s.room--
	return nil
}

func (s *restoreStream) CloseAndRecv() (*pb.RestoreReply, error) {
	s.closed = true
	return &pb.RestoreReply{}, rpc.Encode(s.answer)
}

func TestRestoreSaysWhetherItMayHaveTakenEffect(t *testing.T) {
	broken := errors.New("the link broke")
	refusal := func(cause error) error { return fmt.Errorf("%w: %w", api.ErrNotRestored, cause) }
	for name, test := range map[string]struct {
		room          int
		answer        error
		outcome, kind error
	}{
		"broken before the last chunk": {1, broken, api.ErrNotRestored, errkind.ErrUnavailable},
		"broken after the last chunk":  {2, broken, api.ErrMaybeRestored, api.ErrMaybeRestored},
		"refused early":                {1, refusal(acl.ErrPermissionDenied), api.ErrNotRestored, acl.ErrPermissionDenied},
		"refused late":                 {2, refusal(acl.ErrPermissionDenied), api.ErrNotRestored, acl.ErrPermissionDenied},
		"not the leader":               {2, refusal(errkind.ErrNotLeader), api.ErrNotRestored, errkind.ErrUnavailable},
		// The first release also says this when it cannot add the built-in ACL records afterwards.
		"an older server is not the leader": {2, errkind.ErrNotLeader, api.ErrMaybeRestored, api.ErrMaybeRestored},
	} {
		err := upload(&restoreStream{room: test.room, answer: test.answer}, "server-1", "", strings.NewReader("archive"))
		words := test.outcome.Error()
		if !errors.Is(err, test.outcome) || !errors.Is(err, test.kind) || strings.LastIndex(err.Error(), words) != 0 {
			t.Errorf("%s: got %v, want %q once, at the start, and the kind %q", name, err, words, test.kind)
		}
	}
}

func TestArchiveThatCannotBeReadIsNeverClosedAsWhole(t *testing.T) {
	stream := &restoreStream{room: 9}
	err := upload(stream, "server-1", "", io.MultiReader(strings.NewReader("arch"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	if !errors.Is(err, api.ErrNotRestored) || stream.closed {
		t.Errorf("got %v, and the stream's being closed is %v", err, stream.closed)
	}
}
