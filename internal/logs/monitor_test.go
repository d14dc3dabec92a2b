package logs

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
)

func TestAMonitorHasItsOwnLevelAndNeverHoldsTheLogUp(t *testing.T) {
	var monitors Monitors
	var own strings.Builder
	logger := monitors.Tee(slog.New(NewHandler(&own, slog.LevelWarn, false))).With("part", "raft")
	monitor, err := monitors.Open(slog.LevelDebug, true)
	if err != nil {
		t.Fatal(err)
	}
	for range maxWaitingLines + 5 {
		logger.Debug("detail")
	}
	for range maxWaitingLines {
		if line := string(<-monitor.Lines()); !strings.HasSuffix(line, `"msg":"detail","part":"raft"}`+"\n") {
			t.Fatalf("got %s", line)
		}
		monitor.NoteDropped()
	}
	if line := string(<-monitor.Lines()); !strings.Contains(line, `"lines":5`) || own.Len() > 0 {
		t.Errorf("the last line is %s, and the agent's own log has %q", line, own.String())
	}

	monitors.Close(monitor)
	if logger.Enabled(t.Context(), slog.LevelDebug) {
		t.Error("debug lines are still made")
	}
	for range maxMonitors + 1 {
		_, err = monitors.Open(slog.LevelInfo, false)
	}
	if !errors.Is(err, ErrTooManyMonitors) || len(monitors.list()) != maxMonitors {
		t.Errorf("one too many gave %v", err)
	}
}
