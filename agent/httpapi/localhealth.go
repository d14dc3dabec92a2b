package httpapi

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

// verdict is an instance's health as a load balancer reads it. A higher one is worse.
type verdict int

const (
	passing verdict = iota
	warning
	critical
	maintenance
)

var verdicts = [...]struct {
	word   string
	status int
}{
	passing:     {api.StatusPassing, http.StatusOK},
	warning:     {api.StatusWarning, http.StatusTooManyRequests},
	critical:    {api.StatusCritical, http.StatusServiceUnavailable},
	maintenance: {api.StatusMaintenance, http.StatusServiceUnavailable},
}

func verdictOf(check *pb.Check) verdict {
	switch {
	case check.Type == pb.CheckType_MAINTENANCE:
		return maintenance
	case check.Status == pb.Status_PASSING:
		return passing
	case check.Status == pb.Status_WARNING:
		return warning
	default:
		return critical
	}
}

// localHealth judges one instance. The Service is nil if the agent has none with that ID.
func (s *server) localHealth(id string) (api.LocalHealth, verdict) {
	service, checks := s.Local.Health(id)
	if service == nil {
		return api.LocalHealth{AggregatedStatus: api.StatusCritical}, critical
	}
	health, worst := api.LocalHealth{Service: new(s.render.LocalService(service)), Checks: []api.HealthCheck{}}, passing
	for _, state := range append(checks, s.Local.Drained(service)...) {
		health.Checks, worst = append(health.Checks, s.render.LocalCheck(state)), max(worst, verdictOf(state.Check))
	}
	health.AggregatedStatus = verdicts[worst].word
	return health, worst
}

func (c *call) localHealthByID() error {
	health, worst := c.localHealth(convert.StoredID(c.subject))
	if health.Service == nil {
		return c.replyHealth(http.StatusNotFound, "ServiceId "+strconv.QuoteToASCII(c.subject)+" not found", health)
	}
	if err := c.caller.Rights.Require(acl.Service, health.Service.Service, acl.Read); err != nil {
		return err
	}
	return c.replyHealth(verdicts[worst].status, verdicts[worst].word, health)
}

func (c *call) localHealthByName() error {
	if err := c.caller.Rights.Require(acl.Service, c.subject, acl.Read); err != nil {
		return err
	}
	name, instances, worst := catalog.Fold(c.subject), []api.LocalHealth{}, passing
	for _, service := range c.Local.Services() {
		if catalog.Fold(service.Name) != name {
			continue
		}
		// Rules tell letter cases apart, and the instance may have changed since it was listed.
		if health, own := c.localHealth(service.Id); health.Service != nil && c.mayRead(acl.Service, health.Service.Service) {
			instances, worst = append(instances, health), max(worst, own)
		}
	}
	if len(instances) == 0 {
		return c.replyHealth(http.StatusNotFound, "ServiceName "+strconv.QuoteToASCII(c.subject)+" not found", instances)
	}
	return c.replyHealth(verdicts[worst].status, verdicts[worst].word, instances)
}

func (c *call) replyHealth(status int, reason string, details any) error {
	c.w.Header().Set(headerReason, reason)
	if format := c.query.Get("format"); format == "text" || format == "" && strings.HasPrefix(c.r.Header.Get("Accept"), "text/plain") {
		write(c.w, status, typeText, []byte(reason))
		return nil
	}
	return c.replyWith(status, details)
}
