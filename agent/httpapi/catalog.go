package httpapi

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/agent/views"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/document"
	"github.com/muster-registry/muster/internal/pb"
)

func (c *call) datacenters() error { return c.reply([]string{c.Config.Datacenter}) }

func (c *call) catalogNodes() error {
	topic := catalog.NewTopic(pb.TopicKind_TOPIC_NODES, "", false)
	return c.serveTopic(topic, withNodeMeta|withNear, "nodes", listOf(func(entry *views.Entry) []api.Node {
		return []api.Node{c.render.Node(entry.Node)}
	}))
}

func (c *call) catalogService() error {
	topic := catalog.NewTopic(pb.TopicKind_TOPIC_SERVICE, c.subject, false)
	return c.serveTopic(topic, withTags|withNodeMeta|withNear, "instances", listOf(c.instanceOf))
}

func (s *server) instanceOf(entry *views.Entry) []api.CatalogService {
	return []api.CatalogService{s.render.CatalogService(entry.Entry)}
}

func (c *call) catalogServices() error {
	kind, instances := pb.TopicKind_TOPIC_NAMES, func(entry *views.Entry) []api.CatalogService {
		return []api.CatalogService{{ServiceName: entry.Service.Name, ServiceTags: entry.Service.Tags}}
	}
	if c.query.Get("filter") != "" || c.query.Has("node-meta") {
		kind, instances = pb.TopicKind_TOPIC_INSTANCES, c.instanceOf
	}
	return c.serveTopic(catalog.NewTopic(kind, "", false), withNodeMeta, "names", func(entries []*views.Entry, filter string) ([]byte, error) {
		list, err := collect(entries, filter, instances)
		if err != nil {
			return nil, err
		}
		return json.Marshal(tagsByName(list))
	})
}

func tagsByName(instances []api.CatalogService) map[string][]string {
	names := map[string][]string{}
	for _, instance := range instances {
		names[instance.ServiceName] = append(names[instance.ServiceName], instance.ServiceTags...)
	}
	for name, tags := range names {
		slices.Sort(tags)
		names[name] = convert.List(slices.Compact(tags))
	}
	return names
}

func (c *call) catalogNode() error {
	return c.serveNode("map", func(found api.NodeServices) ([]byte, error) {
		if found.Node == nil {
			return []byte("null"), nil
		}
		return json.Marshal(api.CatalogNode{Node: *found.Node, Services: servicesByID(found.Services)})
	})
}

func (c *call) catalogNodeServices() error {
	return c.serveNode("list", func(found api.NodeServices) ([]byte, error) { return json.Marshal(found) })
}

func (c *call) serveNode(name string, encode func(api.NodeServices) ([]byte, error)) error {
	topic := catalog.NewTopic(pb.TopicKind_TOPIC_NODE, c.subject, false)
	return c.serveTopic(topic, 0, name, func(entries []*views.Entry, filter string) ([]byte, error) {
		var found api.NodeServices
		if len(entries) > 0 {
			found.Node = new(c.render.Node(entries[0].Node))
		}
		var err error
		found.Services, err = collect(entries, filter, func(entry *views.Entry) []api.AgentService {
			if entry.Service == nil {
				return nil
			}
			return []api.AgentService{c.render.Service(entry.Service)}
		})
		if err != nil {
			return nil, err
		}
		return encode(found)
	})
}

func servicesByID(services []api.AgentService) map[string]api.AgentService {
	byID := make(map[string]api.AgentService, len(services))
	for _, service := range services {
		byID[service.ID] = service
	}
	return byID
}

func (c *call) catalogRegister() error {
	outputs := document.FreeText{Paths: [][]string{{"Check", "Output"}, {"Checks", "Output"}}, CutTo: catalog.MaxOutputBytes}
	body, err := decodeReport[api.CatalogRegistration](c, outputs)
	if err != nil {
		return err
	}
	registration, err := convert.Registration(body)
	if err != nil {
		return err
	}
	return c.writeCatalog(body.Datacenter, body.WriteRequest, &pb.WriteRequest{Write: &pb.WriteRequest_Register{Register: registration}})
}

func (c *call) catalogDeregister() error {
	body, err := decode[api.CatalogDeregistration](c)
	if err != nil {
		return err
	}
	deregistration, err := convert.Deregistration(body)
	if err != nil {
		return err
	}
	return c.writeCatalog(body.Datacenter, body.WriteRequest, &pb.WriteRequest{Write: &pb.WriteRequest_Deregister{Deregister: deregistration}})
}

func (c *call) writeCatalog(datacenter string, inBody api.WriteRequest, request *pb.WriteRequest) error {
	if err := c.inDatacenter(datacenter); err != nil {
		return err
	}
	request.Token = c.Tokens.Effective(cmp.Or(c.secret, inBody.Token))
	if _, err := c.Servers.Write(c.ctx, request); err != nil {
		return err
	}
	return c.reply(true)
}
