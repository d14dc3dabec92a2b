// Package version says which build of Muster this is.
package version

import "runtime/debug"

// Muster is the product's version. A release sets it with
// -ldflags "-X github.com/muster-registry/muster/internal/version.Muster=1.2.3".
var Muster = "0.1.0-dev"

// ConsulAPI is the version of Consul whose discovery API Muster serves.
// Clients that test the agent's version see this one.
const ConsulAPI = "1.20.0"

// Revision returns the short ID of the commit that was built, or "" if the
// binary was built outside a checkout.
func Revision() string {
	const short = 8
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return setting.Value[:min(short, len(setting.Value))]
			}
		}
	}
	return ""
}
