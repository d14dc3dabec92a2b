package httpapi

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/muster-registry/muster/agent/internal/filter"
	"github.com/muster-registry/muster/agent/views"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

func (c *call) healthService() error {
	topic := catalog.NewTopic(pb.TopicKind_TOPIC_SERVICE, c.subject, true)
	return c.serveTopic(topic, withPassing|withTags|withNodeMeta|withNear, "instances", c.encodeInstances)
}

func (c *call) healthInstances() error {
	topic := catalog.NewTopic(pb.TopicKind_TOPIC_INSTANCES, "", true)
	return c.serveTopic(topic, withPassing|withTags|withNodeMeta|withNear, "instances", c.encodeInstances)
}

var comma = []byte(",")

// encodeInstances joins each instance's own JSON, so that a change to one encodes only that one.
func (s *server) encodeInstances(entries []*views.Entry, expression string) ([]byte, error) {
	matches, err := filter.Compile[api.ServiceEntry](expression)
	if err != nil {
		return nil, err
	}
	pieces := append(make([][]byte, 0, 2*len(entries)+2), []byte("["))
	for _, entry := range entries {
		if expression != "" && !matches(s.render.ServiceEntry(entry.Entry)) {
			continue
		}
		instance, err := entry.JSON(s.encodeInstance)
		if err != nil {
			return nil, err
		}
		if len(pieces) > 1 {
			pieces = append(pieces, comma)
		}
		pieces = append(pieces, instance)
	}
	return bytes.Join(append(pieces, []byte("]")), nil), nil
}

func (s *server) encodeInstance(entry *pb.Entry) ([]byte, error) {
	return json.Marshal(s.render.ServiceEntry(entry))
}

func (c *call) healthChecks() error {
	topic := catalog.NewTopic(pb.TopicKind_TOPIC_SERVICE, c.subject, true)
	return c.serveTopic(topic, withNodeMeta|withNear, "checks", listOf(func(entry *views.Entry) []api.HealthCheck {
		return slices.DeleteFunc(c.checksOf(entry), func(check api.HealthCheck) bool { return check.ServiceID == "" })
	}))
}

func (c *call) healthNode() error {
	return c.serveTopic(catalog.NewTopic(pb.TopicKind_TOPIC_NODE, c.subject, true), 0, "checks", listOf(c.checksOf))
}

func (c *call) healthState() error {
	topic := catalog.NewTopic(pb.TopicKind_TOPIC_STATE, c.subject, true)
	// An empty list for a misspelt "critical" would read as good news. Old clients still ask for "unknown".
	if state := topic.Name; pb.ParseStatus(state) == pb.Status_STATUS_UNSET && state != catalog.AnyState && state != "unknown" {
		return errkind.Invalidf("state %.40q is not passing, warning, critical or any", c.subject)
	}
	return c.serveTopic(topic, withNodeMeta|withNear, "checks", listOf(c.checksOf))
}

func (s *server) checksOf(entry *views.Entry) []api.HealthCheck { return s.render.Checks(entry.Entry) }
