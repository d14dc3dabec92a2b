package convert

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

// Registration returns a direct write to the catalog. The servers check it against what they hold.
func Registration(reg *api.CatalogRegistration) (*pb.Registration, error) {
	r := &pb.Registration{SkipNodeUpdate: reg.SkipNodeUpdate, Node: &pb.Node{
		Id: strings.ToLower(reg.ID), Name: reg.Node, Address: reg.Address, TaggedAddresses: reg.TaggedAddresses, Meta: reg.NodeMeta,
		Locality: Locality(reg.Locality),
	}}
	err := cmp.Or(Scope(reg.Namespace, reg.Partition, reg.PeerName), catalog.ValidateNode(r.Node))
	if err == nil && reg.Service != nil {
		r.Service, err = serviceRecord(reg.Service, cmp.Or(reg.Service.Weights, defaultWeights))
	}
	if err != nil {
		return nil, err
	}
	given := reg.Checks
	if reg.Check != nil {
		given = slices.Concat(given, []api.HealthCheck{*reg.Check})
	}
	for _, check := range given {
		record, err := externalCheck(&check, reg.Node)
		if err != nil {
			return nil, inCheck(cmp.Or(check.CheckID, check.Name), err)
		}
		r.Checks = append(r.Checks, record)
	}
	return r, nil
}

func externalCheck(c *api.HealthCheck, node string) (*pb.Check, error) {
	if c.Node != "" && catalog.Fold(c.Node) != catalog.Fold(node) {
		return nil, errkind.Invalidf("its Node is %.64q, but the registration is for %.64q", c.Node, node)
	}
	d := &c.Definition
	if d.TTL != 0 || strings.EqualFold(c.Type, pb.CheckType_TTL.String()) {
		return nil, errkind.Invalidf("an external check cannot have a TTL, since nothing would expire it; " +
			"register it with an agent, or leave out the TTL and its Type and write each status yourself")
	}
	status, statusErr := optionalStatus(c.Status)
	definition, err := checkDefinition(&api.CheckRegistration{
		Interval: cmp.Or(d.IntervalDuration, d.Interval), Timeout: cmp.Or(d.TimeoutDuration, d.Timeout),
		DeregisterCriticalServiceAfter: cmp.Or(d.DeregisterCriticalServiceAfterDuration, d.DeregisterCriticalServiceAfter),
		HTTP:                           d.HTTP, Method: d.Method, Header: d.Header, Body: d.Body, DisableRedirects: d.DisableRedirects,
		TCP: d.TCP, TCPUseTLS: d.TCPUseTLS, UDP: d.UDP, GRPC: d.GRPC, GRPCUseTLS: d.GRPCUseTLS,
		TLSServerName: d.TLSServerName, TLSSkipVerify: d.TLSSkipVerify, Args: d.ScriptArgs,
		AliasNode: d.AliasNode, AliasService: d.AliasService, OutputMaxSize: d.OutputMaxSize,
		DockerContainerID: d.DockerContainerID, H2PING: d.H2PING, OSService: d.OSService,
	})
	if err := cmp.Or(statusErr, err, Scope(c.Namespace, c.Partition, c.PeerName)); err != nil {
		return nil, err
	}
	record := &pb.Check{
		Id: cmp.Or(c.CheckID, c.Name), Name: c.Name, ServiceId: c.ServiceID, Notes: c.Notes,
		Status: cmp.Or(status, pb.Status_CRITICAL), Output: checks.Truncate(c.Output, catalog.MaxOutputBytes),
		Type: cmp.Or(pb.CheckType(pb.CheckType_value[strings.ToUpper(c.Type)]), definition.Type), Definition: definition,
	}
	return record, catalog.ValidateCheck(record)
}

// Deregistration returns a direct removal from the catalog.
func Deregistration(d *api.CatalogDeregistration) (*pb.Deregistration, error) {
	if err := cmp.Or(Scope(d.Namespace, d.Partition, ""), catalog.ValidateNode(&pb.Node{Name: d.Node})); err != nil {
		return nil, err
	}
	return &pb.Deregistration{Node: d.Node, ServiceId: d.ServiceID, CheckId: d.CheckID}, nil
}
