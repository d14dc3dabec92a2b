package httpapi

import (
	"net/http"
	"strings"
)

func (c *call) metrics() error {
	accept := c.r.Header.Get("Accept")
	if c.query.Get("format") != "prometheus" && !strings.Contains(accept, "openmetrics") && !strings.Contains(accept, "text/plain") {
		return statusf(http.StatusNotImplemented, "metrics are served only for Prometheus; add ?format=prometheus")
	}
	c.Metrics.ServeHTTP(c.w, c.r)
	return nil
}

func (c *call) ready() error {
	if err := c.Agent.Ready(); err != nil {
		return err
	}
	write(c.w, http.StatusOK, typeText, []byte("ready"))
	return nil
}
