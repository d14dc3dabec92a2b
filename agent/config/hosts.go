package config

import (
	"regexp"
	"strings"
)

var hostPattern = regexp.MustCompile(`^(\*|[a-z0-9_-]+)(\.[a-z0-9_-]+)*$`)

func (b *builder) allowedHosts() {
	for _, given := range b.keys.HTTPConfig.AllowedHosts {
		host := strings.ToLower(strings.TrimSuffix(given, "."))
		if !hostPattern.MatchString(host) {
			b.fail("http_config.allowed_hosts", `%.80q is not a host name; give one with no scheme or port, such as "muster.example.com" or "*.example.com"`, given)
		}
		b.config.HTTP.AllowedHosts = append(b.config.HTTP.AllowedHosts, host)
	}
}
