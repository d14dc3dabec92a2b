package compat

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"github.com/muster-registry/muster/agent/agenttest"
)

const traefikConfig = `
global:
  checkNewVersion: false
  sendAnonymousUsage: false
entryPoints:
  web:
    address: %s
providers:
  providersThrottleDuration: 100ms
  consulCatalog:
    endpoint:
      address: %s
    exposedByDefault: false
    %s
`

func TestTraefikFollowsARegistrationAndAFailure(t *testing.T) {
	t.Parallel()
	needProgram(t, "traefik")
	for mode, setting := range map[string]string{"polling": "refreshInterval: 200ms", "watching": "watch: true"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			c := agenttest.Start(t, agenttest.Options{Clients: 1})
			address, client := freeAddress(t), clientOf(t, c.Clients[0], "")
			startProgram(t, fmt.Sprintf(traefikConfig, address, c.Servers[0].Config.HTTPAddrs[0].TCP, setting), "traefik", "--configFile=config.yml")
			waitForBackends := func(want ...string) {
				t.Helper()
				agenttest.Eventually(t, fmt.Sprint("Traefik sends requests to exactly ", want), func() bool {
					answered := map[string]bool{}
					for range 10 {
						answered[fetch("http://"+address)] = true
					}
					return slices.Equal(slices.Sorted(maps.Keys(answered)), want)
				})
			}

			first := startBackend(t, client, "web-1")
			waitForBackends("web-1")
			startBackend(t, client, "web-2")
			waitForBackends("web-1", "web-2")
			// Its port stays open, so only the registry can tell Traefik.
			expire(t, client, first)
			waitForBackends("web-2")
		})
	}
}

// startBackend registers a server that answers with its ID.
func startBackend(t *testing.T, client *consul.Client, id string) *consul.AgentServiceRegistration {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, id) }))
	t.Cleanup(server.Close)
	service := instanceAt(id, server.Listener)
	service.Tags = []string{"traefik.enable=true", "traefik.http.routers.web.rule=PathPrefix(`/`)"}
	must(t, client.Agent().ServiceRegister(service))
	return service
}
