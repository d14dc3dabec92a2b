//go:build unix

package checks

import (
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/muster-registry/muster/internal/pb"
)

func script(line string, args ...string) *pb.CheckDefinition {
	return &pb.CheckDefinition{Type: pb.CheckType_SCRIPT, Args: append([]string{"sh", "-c", line, "sh"}, args...)}
}

func TestScript(t *testing.T) {
	expect(t, Options{}, script("echo out; echo err >&2"), passing, "out\nerr\n")
	expect(t, Options{}, script("echo slow; exit 1"), warning, "slow")
	expect(t, Options{}, script("exit 2"), critical, "exit status 2")
	expect(t, Options{}, script("echo bye; kill -9 $$"), critical, "killed\nbye")
	expect(t, Options{}, script("head -c 1000000 /dev/zero"), passing, "[995931 bytes dropped]")
	expect(t, Options{}, script("sleep 2 & echo done"), passing, "done")
	expect(t, Options{}, &pb.CheckDefinition{Type: pb.CheckType_SCRIPT, Args: []string{"/no/such/file"}}, critical, "no such file")

	hung := script("sleep 3600")
	hung.Timeout = shortTimeout
	expect(t, Options{}, hung, critical, "timed out after 50ms")
}

func TestStoppedScriptTakesItsChildren(t *testing.T) {
	path := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	r := NewRunner(Options{})
	r.Start("c", script(`(sleep 10; echo survived) >"$1" & wait`, path), due(passing), func(result Result) { t.Errorf("reported %v", result) })
	fifo, err := os.Open(path) // returns once the child has the other end
	if err != nil {
		t.Fatal(err)
	}
	r.Close()
	if said, err := io.ReadAll(fifo); len(said) > 0 || err != nil {
		t.Errorf("the child said %q, %v", said, err)
	}
	if err := fifo.Close(); err != nil {
		t.Error(err)
	}
}
