package agent_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/server/raftstore"
)

// Only a configuration file can define a service this large. With its checks it is one item of a batch, and one Raft entry.
func TestLargestServiceIsSyncedKeptAndRestored(t *testing.T) {
	output := strings.Repeat("o", catalog.MaxOutputBytes)
	service := api.ServiceRegistration{Name: "web", Tags: slices.Repeat([]string{strings.Repeat("t", catalog.MaxTagBytes)}, catalog.MaxTags)}
	for n := range catalog.MaxChecksPerService {
		service.Checks = append(service.Checks, api.CheckRegistration{
			CheckID: fmt.Sprint("check-", n), Notes: strings.Repeat("n", catalog.MaxNotesBytes), TTL: api.Duration(time.Hour),
		})
	}
	c := agenttest.Start(t, agenttest.Options{})
	server, client := c.Servers[0], c.Add(false)
	operator := func() api.Operator { return server.Client.Operator() }
	empty, err := operator().SaveSnapshot(t.Context(), api.Query{})
	must(t, err)
	client.Config.Services, client.Config.CheckOutputMaxSize = []config.Service{{Registration: service}}, catalog.MaxOutputBytes
	client.Start()
	for _, check := range service.Checks {
		must(t, client.Client.Agent().UpdateCheck(t.Context(), check.CheckID, api.CheckUpdate{Status: api.StatusPassing, Output: output}))
	}

	var backup []byte
	savedWhole := func() bool {
		if backup, err = operator().SaveSnapshot(t.Context(), api.Query{}); err != nil {
			return false
		}
		state, err := raftstore.ReadArchive(bytes.NewReader(backup))
		must(t, err)
		node := client.Config.NodeName
		return slices.Equal(state.Service(node, "web").GetTags(), service.Tags) &&
			!slices.ContainsFunc(service.Checks, func(check api.CheckRegistration) bool {
				return state.Check(node, check.CheckID).GetOutput() != output
			})
	}

	client.Stop()
	must(t, operator().RestoreSnapshot(t.Context(), bytes.NewReader(empty)))
	client.Start()
	agenttest.Eventually(t, "the whole service is synced from agent.db", savedWhole)

	client.Stop()
	must(t, operator().RestoreSnapshot(t.Context(), bytes.NewReader(backup)))
	server.Stop()
	server.Start()
	agenttest.Eventually(t, "the whole service is read from the restored snapshot", savedWhole)
}
