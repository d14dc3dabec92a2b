package config

import (
	"cmp"
	"slices"
	"strings"
)

// RequestLimits bound the calls that a server takes from all agents together.
type RequestLimits struct {
	Mode LimitMode
	// ReadRate and WriteRate are in calls a second. A negative one is no limit.
	ReadRate, WriteRate float64
}

// LimitMode says what happens to a call that is over its rate.
type LimitMode string

// The values of limits.request_limits.mode.
const (
	LimitsDisabled   LimitMode = "disabled"
	LimitsPermissive LimitMode = "permissive"
	LimitsEnforcing  LimitMode = "enforcing"
)

func (b *builder) requestLimits() {
	const key = "limits.request_limits"
	r, given := &b.config.Limits.Requests, &b.keys.Limits.RequestLimits
	r.Mode = cmp.Or(LimitMode(strings.ToLower(given.Mode)), r.Mode)
	set(&r.ReadRate, given.ReadRate)
	set(&r.WriteRate, given.WriteRate)
	switch {
	case !slices.Contains([]LimitMode{LimitsDisabled, LimitsPermissive, LimitsEnforcing}, r.Mode):
		b.fail(key, `the mode %.40q is not "disabled", "permissive" or "enforcing"`, given.Mode)
	case given.Mode == "" && (r.ReadRate >= 0 || r.WriteRate >= 0):
		b.warn(key, `nothing is limited until its mode is "enforcing"`)
	case r.Mode == LimitsDisabled:
	case !b.config.Server && !b.partial:
		b.warn(key, "only servers limit requests; set it on them")
	case r.ReadRate == 0 || r.WriteRate == 0:
		b.warn(key, "a rate of 0 allows no request; -1 is no limit")
	}
}
