package acl_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/muster-registry/muster/acl"
)

var resources = []acl.Resource{acl.Service, acl.Node, acl.Agent, acl.ACL, acl.Operator, acl.Keyring}

func policy(t *testing.T, rules string) *acl.Policy {
	t.Helper()
	p, err := acl.Parse(rules)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// most returns the most that a may do, in the words of a rule.
func most(a *acl.Authorizer, resource acl.Resource, name string) string {
	switch reads, writes := a.Allows(resource, name, acl.Read), a.Allows(resource, name, acl.Write); {
	case reads && writes:
		return "write"
	case reads:
		return "read"
	case writes:
		return "write without read"
	default:
		return "deny"
	}
}

func TestEachKeyGuardsItsOwnResource(t *testing.T) {
	for _, granted := range resources {
		forms := []string{`%s = "read"`, `{"%s": "read"}`}
		if slices.Contains(resources[:3], granted) {
			forms = []string{
				`%s "web" { policy = "read" }`, `%s_prefix "w" { policy = "READ" }`, `%s = { web = { policy = "read" } }`,
				`{"%s": {"web": {"policy": "read"}}}`, `{"%s_prefix": [{"": [{"policy": "read"}]}]}`,
			}
		}
		for _, form := range forms {
			rules := fmt.Sprintf(form, granted)
			a := acl.NewAuthorizer("a", false, policy(t, rules))
			for _, asked := range resources {
				want := map[bool]string{true: "read", false: "deny"}[asked == granted]
				if got := most(a, asked, "web"); got != want {
					t.Errorf("%s: %s has %s, want %s", rules, asked, got, want)
				}
			}
		}
	}
}

func TestBlanketAuthorizers(t *testing.T) {
	others := `key_prefix "" { policy = "list" } session "a" { policy = "write" } mesh = "write" peering = "read"
		namespace_prefix "" { acl = "write", service_prefix "" { policy = "write" } }`
	for name, c := range map[string]struct {
		a                *acl.Authorizer
		onACL, onTheRest string
	}{
		"AllowAll":       {acl.AllowAll(), "write", "write"},
		"DenyAll":        {acl.DenyAll(), "deny", "deny"},
		"default allow":  {acl.NewAuthorizer("a", true, policy(t, "")), "deny", "write"},
		"management":     {acl.NewAuthorizer("a", false, policy(t, acl.ManagementRules)), "write", "write"},
		"other features": {acl.NewAuthorizer("a", false, policy(t, others)), "deny", "deny"},
	} {
		for _, resource := range resources {
			want := c.onTheRest
			if resource == acl.ACL {
				want = c.onACL
			}
			if got := most(c.a, resource, "x"); got != want {
				t.Errorf("%s: %s has %s, want %s", name, resource, got, want)
			}
		}
	}
}

func TestIdentities(t *testing.T) {
	for _, c := range []struct {
		policy   *acl.Policy
		resource acl.Resource
		want     map[string]string
	}{
		{acl.ServiceIdentity("pay"), acl.Service, map[string]string{"pay": "write", "pay-sidecar-proxy": "write", "payroll": "read", "Pay": "read"}},
		{acl.ServiceIdentity("pay"), acl.Node, map[string]string{"pay": "read"}},
		{acl.NodeIdentity("n1"), acl.Node, map[string]string{"n1": "write", "n10": "deny"}},
		{acl.NodeIdentity("n1"), acl.Service, map[string]string{"n1": "read"}},
		{acl.AgentRecovery("n1"), acl.Agent, map[string]string{"n1": "write", "n2": "deny"}},
		{acl.AgentRecovery("n1"), acl.Node, map[string]string{"n1": "read", "n2": "read"}},
	} {
		for name, want := range c.want {
			if got := most(acl.NewAuthorizer("a", false, c.policy), c.resource, name); got != want {
				t.Errorf("%s %q has %s, want %s", c.resource, name, got, want)
			}
		}
	}
}

// TestPrecedence compares random policies with a scan of their rules for the most specific, then strongest.
func TestPrecedence(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func() string { return fmt.Sprintf("%b", 1+random.IntN(31))[1:] }
	levels := []string{"read", "write", "deny"}
	type rule struct {
		key, name string
		level     int
	}
	for range 500 {
		var rules []rule
		var policies []*acl.Policy
		for range random.IntN(4) {
			var text strings.Builder
			for range random.IntN(6) {
				r := rule{[]string{"service", "service_prefix"}[random.IntN(2)], word(), random.IntN(3)}
				fmt.Fprintf(&text, "%s %q { policy = %q, intentions = \"read\" }\n", r.key, r.name, levels[r.level])
				rules = append(rules, r)
			}
			policies = append(policies, policy(t, text.String()))
		}
		defaultAllow := random.IntN(2) == 0
		a := acl.NewAuthorizer("a", defaultAllow, policies...)
		for range 20 {
			name, best, want := word(), -1, map[bool]string{true: "write", false: "deny"}[defaultAllow]
			for _, r := range rules {
				rank := -1
				if r.key == "service" && r.name == name {
					rank = 100 + r.level
				} else if r.key == "service_prefix" && strings.HasPrefix(name, r.name) {
					rank = 3*len(r.name) + r.level
				}
				if rank > best {
					best, want = rank, levels[r.level]
				}
			}
			if got := most(a, acl.Service, name); got != want {
				t.Fatalf("%q has %s, want %s under %v", name, got, want, rules)
			}
		}
	}
}

func TestRequire(t *testing.T) {
	a := acl.NewAuthorizer("X", false, acl.ServiceIdentity("pay"))
	if err := a.Require(acl.Service, "pay", acl.Write); err != nil {
		t.Error(err)
	}
	for want, err := range map[string]error{
		`Permission denied: token with AccessorID 'X' lacks permission 'service:write' on "billing"`: a.Require(acl.Service, "billing", acl.Write),
		`Permission denied: token with AccessorID 'X' lacks permission 'acl:read'`:                   a.Require(acl.ACL, "", acl.Read),
		`Permission denied: the token lacks permission 'node:read' on "a\nb"`:                        acl.DenyAll().Require(acl.Node, "a\nb", acl.Read),
	} {
		if !errors.Is(err, acl.ErrPermissionDenied) || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if n := testing.AllocsPerRun(10, func() { a.Allows(acl.Service, "pay-sidecar", acl.Write) }); n != 0 {
		t.Errorf("a decision allocates %v times", n)
	}
}

var badRules = map[string]string{
	`service "a" { policy = "all" }`:                   `"all" is not "read", "write", "deny"`,
	`service "a" { policy = "list" }`:                  `"list" is only for keys`,
	`service "a" {}`:                                   `the service rule for "a" needs policy`,
	`service { policy = "deny" }`:                      "service.policy: expected",
	`service "a" { policy = "deny", policy = "read" }`: "already set",
	"\nservice_prefx \"\" { policy = \"deny\" }":       `line 2: unknown key "service_prefx"; the nearest known key is "service_prefix"`,
	`service {{`:     "never closed",
	`operator =`:     "expected a value",
	`operator = 2`:   "expected a string",
	`{"acl": "read"`: "invalid JSON",
}

func TestBadRules(t *testing.T) {
	for rules, want := range badRules {
		if _, err := acl.Parse(rules); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", rules, err, want)
		}
	}
	atLimit := strings.Repeat(" ", acl.MaxRulesSize)
	policy(t, atLimit)
	if _, err := acl.Parse(atLimit + " "); err == nil || !strings.Contains(err.Error(), "256 KiB") {
		t.Errorf("past the limit: got %v", err)
	}
}

// FuzzParse holds that no other rules can undo an exact deny, nor grant write without read.
func FuzzParse(f *testing.F) {
	f.Add(acl.ManagementRules, "web")
	f.Add(`{"service": {"db": {"policy": "write"}}, "node_prefix": {"d": {"policy": "read"}}}`, "db")
	for rules := range badRules {
		f.Add(rules, "a")
	}
	f.Fuzz(func(t *testing.T, rules, name string) {
		p, err := acl.Parse(rules)
		if err != nil {
			return
		}
		a := acl.NewAuthorizer("a", true, policy(t, `service "db" { policy = "deny" }`), p)
		if got := most(a, acl.Service, "db"); got != "deny" {
			t.Errorf("a denied service has %s", got)
		}
		for _, resource := range resources {
			if most(a, resource, name) == "write without read" {
				t.Errorf("%s %q has write without read", resource, name)
			}
		}
	})
}
