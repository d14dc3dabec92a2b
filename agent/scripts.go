package agent

import (
	"context"
	"sync"

	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/internal/pb"
)

var scriptRefused = checks.Result{
	Status: pb.Status_CRITICAL, Output: "Script checks are no longer enabled on this agent; see enable_script_checks and enable_local_script_checks",
}

// scriptPolicy says where script checks may come from.
type scriptPolicy struct{ anywhere, files bool }

func scriptPolicyOf(c *config.Config) scriptPolicy {
	return scriptPolicy{anywhere: c.EnableScriptChecks, files: c.EnableLocalScriptChecks}
}

func (p scriptPolicy) allows(fromConfig bool) bool { return p.anywhere || fromConfig && p.files }

// script is a script check, which a reload may stop or start.
type script struct {
	check  *pb.LocalCheck
	report func(checks.Result)

	reporting sync.Mutex
}

// allowScripts stops the script checks that a policy rules out, and starts those that it lets in.
func (p *probes) allowScripts(policy scriptPolicy) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := *p.scriptPolicy.Swap(&policy)
	for _, s := range p.scripts {
		if policy.allows(s.check.FromConfig) != before.allows(s.check.FromConfig) {
			p.startScriptLocked(s, checks.Standing{})
		}
	}
}

func (p *probes) startScriptLocked(s *script, from checks.Standing) {
	id := s.check.Id
	allowed := func() bool { return p.scriptPolicy.Load().allows(s.check.FromConfig) }
	report := func(result checks.Result) {
		// A result that was on its way when the script was stopped must not have the last word.
		s.reporting.Lock()
		defer s.reporting.Unlock()
		if !allowed() {
			result = scriptRefused
		}
		s.report(result)
	}
	p.scripts[id] = s
	if allowed() {
		p.replaceLocked(id, nil)
		p.runner.Start(id, s.check.Definition, from, report)
		return
	}
	p.runner.Stop(id)
	p.replaceLocked(id, func(context.Context) { report(scriptRefused) })
}
