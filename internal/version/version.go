// Package version says which build of Muster this is.
package version

import (
	"cmp"
	"regexp"
	"runtime/debug"
)

// Muster is the product's version. A release sets it with
// -ldflags "-X github.com/muster-registry/muster/internal/version.Muster=1.2.3".
var Muster = "0.1.0-dev"

// ConsulAPI is the version of Consul whose discovery API Muster serves.
// Clients that test the agent's version see this one.
const ConsulAPI = "1.20.0"

// commit is set like Muster, since Go stamps none into a build without its checkout or with -buildvcs=false.
var commit string

// Revision returns the short ID of the commit that was built, or "" if that is not known.
func Revision() string {
	const short = 8
	whole := cmp.Or(commit, stampedCommit())
	return whole[:min(short, len(whole))]
}

func stampedCommit() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			return setting.Value
		}
	}
	// After `go install` of a commit, the module's version ends with it.
	return pseudoVersion.ReplaceAllString(pseudoVersion.FindString(info.Main.Version), "$1")
}

var pseudoVersion = regexp.MustCompile(`\d{14}-([0-9a-f]{12})`)
