package compat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/muster-registry/muster/agent/agenttest"
)

const prometheusConfig = `
scrape_configs:
  - job_name: web
    consul_sd_configs:
      - server: %s
        services: [web]
        tags: [metrics]
        refresh_interval: 200ms
`

func TestPrometheusFollowsARegistrationAndAFailure(t *testing.T) {
	t.Parallel()
	needProgram(t, "prometheus")
	c := agenttest.Start(t, agenttest.Options{Clients: 1})
	address := freeAddress(t)
	startProgram(t, fmt.Sprintf(prometheusConfig, c.Servers[0].Config.HTTPAddrs[0].TCP),
		"prometheus", "--config.file=config.yml", "--web.listen-address="+address)
	exporter := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(exporter.Close)
	waitForTarget := func(health string) {
		t.Helper()
		agenttest.Eventually(t, "Prometheus has one target, which is "+health, func() bool {
			var answer struct {
				Data struct {
					ActiveTargets []struct{ DiscoveredLabels map[string]string }
				}
			}
			if json.Unmarshal([]byte(fetch("http://"+address+"/api/v1/targets")), &answer) != nil || len(answer.Data.ActiveTargets) != 1 {
				return false
			}
			labels := answer.Data.ActiveTargets[0].DiscoveredLabels
			return labels["__meta_consul_health"] == health && labels["__address__"] == exporter.Listener.Addr().String() &&
				labels["__meta_consul_dc"] == "dc1" && labels["__meta_consul_service_metadata_env"] == "prod"
		})
	}

	client, web := clientOf(t, c.Clients[0], ""), instanceAt("web-1", exporter.Listener)
	web.Tags, web.Meta = []string{"metrics"}, map[string]string{"env": "prod"}
	must(t, client.Agent().ServiceRegister(web))
	must(t, client.Agent().ServiceRegister(instanceAt("untagged", exporter.Listener)))
	waitForTarget("passing")
	expire(t, client, web)
	waitForTarget("critical")
}
