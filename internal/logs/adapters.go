// Package logs puts the logs of Raft, Serf and the agent into one slog stream.
package logs

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// repeatAfter is how long a library's warning is held back after it was logged. Raft complains of a dead peer many times a second.
const repeatAfter = 10 * time.Second

// Hclog adapts a logger for Raft and autopilot.
func Hclog(logger *slog.Logger) hclog.Logger {
	adapter := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	adapter.RegisterSink(&hclogSink{logger: logger, logged: map[string]time.Time{}})
	return adapter
}

type hclogSink struct {
	logger *slog.Logger

	mu     sync.Mutex
	logged map[string]time.Time // by message, of which the libraries have a fixed few
}

func (s *hclogSink) Accept(_ string, level hclog.Level, message string, args ...any) {
	// The two scales have the same steps, four apart in slog.
	ours := slog.Level(4 * (level - hclog.Info))
	if !s.logger.Enabled(context.Background(), ours) || ours >= slog.LevelWarn && s.repeated(message) {
		return
	}
	for i, arg := range args {
		switch value := arg.(type) {
		case hclog.Format:
			args[i] = fmt.Sprintf(fmt.Sprint(value[0]), value[1:]...)
		case fmt.Stringer:
			args[i] = fmt.Sprint(value) // which, unlike String, survives a nil pointer
		}
	}
	s.logger.Log(context.Background(), ours, message, args...)
}

func (s *hclogSink) repeated(message string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.logged[message]) < repeatAfter {
		return true
	}
	s.logged[message] = time.Now()
	return false
}

// Std adapts a logger for Serf, memberlist and net/http. A line with no level in brackets is a warning.
func Std(logger *slog.Logger) *log.Logger { return log.New(lineWriter{logger}, "", 0) }

type lineWriter struct{ logger *slog.Logger }

var bracketed = map[string]slog.Level{
	"[TRACE]": slog.LevelDebug, "[DEBUG]": slog.LevelDebug, "[INFO]": slog.LevelInfo,
	"[WARN]": slog.LevelWarn, "[ERR]": slog.LevelError, "[ERROR]": slog.LevelError,
}

func (w lineWriter) Write(line []byte) (int, error) {
	level, message := slog.LevelWarn, strings.TrimSpace(string(line))
	first, rest, _ := strings.Cut(message, " ")
	if given, found := bracketed[first]; found {
		level, message = given, rest
	}
	w.logger.Log(context.Background(), level, message)
	return len(line), nil
}
