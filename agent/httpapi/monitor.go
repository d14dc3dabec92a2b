package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/logs"
)

const monitorPath = "/v1/agent/monitor"

// monitor sends the agent's log from now on, for as long as the caller's token may read it.
func (c *call) monitor() error {
	level, err := config.ParseLogLevel(cmp.Or(c.query.Get("loglevel"), "info"))
	if err != nil {
		return errkind.Invalidf("Unknown log level: %v", err) // clients match the first words
	}
	asJSON, err := flag(c.query, "logjson")
	if err != nil {
		return err
	}
	if err := c.block(); err != nil {
		return err
	}
	defer c.unblock()
	monitor, err := c.Monitors.Open(level, asJSON)
	if err != nil {
		return statusf(http.StatusTooManyRequests, "%v", err)
	}
	defer c.Monitors.Close(monitor)

	c.w.Header().Set("Content-Type", typeText)
	if c.r.Method == http.MethodHead {
		return nil
	}
	c.Logger.Info("a monitor follows the log", "from", c.r.RemoteAddr)
	if err := c.sendLog(monitor); err != nil {
		c.Logger.Debug("a monitor has ended", "from", c.r.RemoteAddr, "reason", err)
	}
	return nil
}

func (c *call) sendLog(monitor *logs.Monitor) error {
	recheck := time.NewTicker(rightsRecheck)
	defer recheck.Stop()
	for line := []byte(nil); ; {
		if _, err := (patientWriter{c.w}).Write(line); err != nil {
			return err
		}
		if len(monitor.Lines()) == 0 {
			if err := http.NewResponseController(c.w).Flush(); err != nil {
				return err
			}
		}
		monitor.NoteDropped()
		select {
		case line = <-monitor.Lines():
		case <-recheck.C:
			line = nil
			if err := needs(acl.Agent, acl.Read)(c); err != nil {
				return err
			}
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
}
