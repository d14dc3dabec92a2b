package logs

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	maxMonitors = 16
	// A monitor that is this many lines behind misses the next ones. The agent never waits for it.
	maxWaitingLines = 1024
)

// ErrTooManyMonitors refuses one more.
var ErrTooManyMonitors = errors.New("16 monitors follow this agent's log already, which is its limit")

// NewHandler writes lines of key=value, or of JSON.
func NewHandler(to io.Writer, level slog.Leveler, asJSON bool) slog.Handler {
	if asJSON {
		return slog.NewJSONHandler(to, &slog.HandlerOptions{Level: level})
	}
	return slog.NewTextHandler(to, &slog.HandlerOptions{Level: level})
}

// Monitors copies a log to those who follow it, each at a level of its own. The zero value has none.
type Monitors struct {
	mu   sync.Mutex // held while changing
	open atomic.Pointer[[]*Monitor]
}

// Monitor is one follower of the log.
type Monitor struct {
	lines   chan []byte
	dropped atomic.Uint64
	handler slog.Handler
}

// Open adds a Monitor, until Close.
func (m *Monitors) Open(level slog.Level, asJSON bool) (*Monitor, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.list()) >= maxMonitors {
		return nil, ErrTooManyMonitors
	}
	monitor := &Monitor{lines: make(chan []byte, maxWaitingLines)}
	monitor.handler = NewHandler(monitor, level, asJSON)
	m.open.Store(new(append(slices.Clip(m.list()), monitor)))
	return monitor, nil
}

// Close removes a Monitor.
func (m *Monitors) Close(monitor *Monitor) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.open.Store(new(slices.DeleteFunc(slices.Clone(m.list()), func(other *Monitor) bool { return other == monitor })))
}

func (m *Monitors) list() []*Monitor {
	if open := m.open.Load(); open != nil {
		return *open
	}
	return nil
}

// Lines gives each line with its end.
func (m *Monitor) Lines() <-chan []byte { return m.lines }

// Write takes one line, and never blocks.
func (m *Monitor) Write(line []byte) (int, error) {
	select {
	case m.lines <- slices.Clone(line):
	default:
		m.dropped.Add(1)
	}
	return len(line), nil
}

// NoteDropped adds a line that counts those that were missed, once there is room for it.
func (m *Monitor) NoteDropped() {
	if len(m.lines) > 0 {
		return
	}
	if dropped := m.dropped.Swap(0); dropped > 0 {
		slog.New(m.handler).Error("this monitor read too slowly, and missed some lines", "lines", dropped)
	}
}

// Tee returns a logger that also writes to the monitors.
func (m *Monitors) Tee(logger *slog.Logger) *slog.Logger {
	return slog.New(slog.NewMultiHandler(logger.Handler(), monitorHandler{m, func(h slog.Handler) slog.Handler { return h }}))
}

type monitorHandler struct {
	monitors *Monitors
	// derive adds the logger's attributes to the handler of a monitor, which may have come after them.
	derive func(slog.Handler) slog.Handler
}

func (h monitorHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return slices.ContainsFunc(h.monitors.list(), func(m *Monitor) bool { return m.handler.Enabled(ctx, level) })
}

func (h monitorHandler) Handle(ctx context.Context, record slog.Record) (err error) {
	for _, m := range h.monitors.list() {
		if m.handler.Enabled(ctx, record.Level) {
			err = errors.Join(err, h.derive(m.handler).Handle(ctx, record))
		}
	}
	return err
}

func (h monitorHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return monitorHandler{h.monitors, func(to slog.Handler) slog.Handler { return h.derive(to).WithAttrs(slices.Clone(attrs)) }}
}

func (h monitorHandler) WithGroup(name string) slog.Handler {
	return monitorHandler{h.monitors, func(to slog.Handler) slog.Handler { return h.derive(to).WithGroup(name) }}
}
