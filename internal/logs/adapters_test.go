package logs

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
)

// recording returns a logger at the level info, whose lines have no time.
func recording() (*slog.Logger, *strings.Builder) {
	var lines strings.Builder
	return slog.New(slog.NewTextHandler(&lines, &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return attr
	}})), &lines
}

func TestHclogKeepsLevelsAndHoldsBackRepeatedWarnings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logger, lines := recording()
		raft := Hclog(logger)
		raft.Debug("hidden")
		raft.Info("elected", "term", hclog.Fmt("#%d", 7))
		raft.Info("elected")
		raft.Error("unreachable", "try", 1)
		raft.Error("unreachable", "try", 2)
		raft.Warn("slow")
		time.Sleep(repeatAfter)
		raft.Error("unreachable", "try", 3)

		const want = `level=INFO msg=elected term=#7
level=INFO msg=elected
level=ERROR msg=unreachable try=1
level=WARN msg=slow
level=ERROR msg=unreachable try=3
`
		if lines.String() != want {
			t.Errorf("logged\n%swant\n%s", lines, want)
		}
	})
}

func TestStdReadsTheLevelAndKeepsARecordOnOneLine(t *testing.T) {
	logger, lines := recording()
	for _, line := range []string{"[DEBUG] hidden", "[INFO] joined", "[ERR] bad name a\nlevel=INFO", "no level"} {
		Std(logger).Print(line)
	}
	const want = `level=INFO msg=joined
level=ERROR msg="bad name a\nlevel=INFO"
level=WARN msg="no level"
`
	if lines.String() != want {
		t.Errorf("logged\n%swant\n%s", lines, want)
	}
}
