package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/muster-registry/muster/agent/config"
)

func TestLimitsAndHostsAreRead(t *testing.T) {
	c, warnings := mustLoad(t, clientWith(t, `server = true
		http_config { allowed_hosts = ["Muster.Example.", "*.ops.example"] }
		limits { open_files = 4096, request_limits { mode = "enforcing", read_rate = 1000.5 } }`))
	expectEqual(t, nil, warnings)
	expectEqual(t, []string{"muster.example", "*.ops.example"}, c.HTTP.AllowedHosts)
	expectEqual(t, 4096, c.Limits.OpenFiles)
	expectEqual(t, config.RequestLimits{Mode: config.LimitsEnforcing, ReadRate: 1000.5, WriteRate: -1}, c.Limits.Requests)
}

func TestLimitsAndHostsThatCannotDoWhatTheyAskSaySo(t *testing.T) {
	for text, want := range map[string]string{
		`http_config { allowed_hosts = ["http://muster.example"] }`:                      "no scheme or port",
		`http_config { allowed_hosts = ["muster.example:8500"] }`:                        "no scheme or port",
		`http_config { allowed_hosts = ["*example.com"] }`:                               "not a host name",
		`limits { open_files = 10 }`:                                                     "the least is 256",
		`limits { request_limits { mode = "enforce" } }`:                                 `a.hcl:1: limits.request_limits: the mode "enforce"`,
		`limits { request_limits { read_rate = 5 } }`:                                    "nothing is limited",
		`limits { request_limits { mode = "enforcing" } }`:                               "only servers",
		`server = true, limits { request_limits { mode = "enforcing", read_rate = 0 } }`: "allows no request",
	} {
		_, warnings, err := config.Load(clientWith(t, text))
		if got := fmt.Sprint(warnings, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
