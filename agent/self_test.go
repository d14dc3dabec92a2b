package agent

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/muster-registry/muster/agent/config"
)

func TestWarningNamesWhatIsOpen(t *testing.T) {
	outside := []config.ListenAddr{{TCP: netip.MustParseAddrPort("192.0.2.1:8500")}}
	for want, loosen := range map[string]func(*config.Config){
		"":                        func(*config.Config) {},
		"ports.https":             func(c *config.Config) { c.HTTPAddrs = outside },
		"acl.default_policy":      func(c *config.Config) { c.ACL.DefaultAllow = true },
		"encrypt":                 func(c *config.Config) { c.Gossip.VerifyIncoming = false },
		"encrypt_verify_outgoing": func(c *config.Config) { c.Gossip.VerifyOutgoing = false },
		"verify_server_hostname":  func(c *config.Config) { c.RPCTLS.VerifyServerHostname = false },

		"acl.default_policy enable_script_checks": func(c *config.Config) { c.ACL.Enabled, c.EnableScriptChecks = false, true },
		"verify_outgoing verify_incoming":         func(c *config.Config) { c.RPCTLS = config.TLS{} },
	} {
		c := config.Default()
		c.Server, c.HTTPSAddrs, c.ACL.Enabled, c.ACL.DefaultAllow = true, outside, true, false
		c.RPCTLS = config.TLS{VerifyIncoming: true, VerifyOutgoing: true, VerifyServerHostname: true}
		loosen(c)
		got := openings(c, true)
		if !slices.EqualFunc(got, strings.Fields(want), func(text, key string) bool { return strings.HasSuffix(text, "("+key+")") }) {
			t.Errorf("got %q, want those for %q", got, want)
		}
	}
	if got := openings(config.Dev(), false); got != nil {
		t.Errorf("an agent on loopback is warned of %q", got)
	}
	if got := openings(config.Default(), false); len(got) != 2 {
		t.Errorf("a default client is warned of %q, want gossip and RPC", got)
	}
}
