package config

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// The limits on node_meta are Consul's.
const (
	maxMetaPairs     = 64
	maxMetaKeySize   = 128
	maxMetaValueSize = 512
)

var (
	plainName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
	uuid      = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
)

func (b *builder) node() {
	c, k := b.config, &b.keys
	c.NodeName = strings.TrimSpace(k.NodeName)
	if c.NodeName == "" {
		var err error
		if c.NodeName, err = os.Hostname(); err != nil {
			b.fail("node_name", "not set, and the host name is unknown; give -node: %w", err)
		}
	}
	if !utf8.ValidString(c.NodeName) || strings.ContainsFunc(c.NodeName, unicode.IsControl) {
		b.fail("node_name", "%q holds a control character or is not UTF-8", c.NodeName)
	}
	c.NodeID = strings.ToLower(k.NodeID)
	if c.NodeID != "" && !uuid.MatchString(c.NodeID) {
		b.fail("node_id", "%q is not a UUID; leave it out to have one made", k.NodeID)
	}
	c.Datacenter = strings.ToLower(cmp.Or(k.Datacenter, c.Datacenter))
	if !plainName.MatchString(c.Datacenter) {
		b.fail("datacenter", "%q may hold only letters, digits, - and _", k.Datacenter)
	}
	if k.Domain != "" {
		c.Domain = strings.ToLower(strings.Trim(k.Domain, "."))
		b.warn("domain", "only names servers' certificates: "+noDNS)
	}
	c.DataDir = k.DataDir
	if c.DataDir == "" && !c.Dev && !b.partial {
		b.fail("data_dir", "not set; give -data-dir, or -dev for an agent that keeps nothing")
	}
	c.PIDFile, c.Locality = k.PIDFile, k.Locality
	set(&c.EnableDebug, k.EnableDebug)
	b.nodeMeta()
}

func (b *builder) nodeMeta() {
	meta := b.keys.NodeMeta
	if len(meta) > maxMetaPairs {
		b.fail("node_meta", "has %d pairs; the most is %d", len(meta), maxMetaPairs)
	}
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		switch {
		case !plainName.MatchString(key) || len(key) > maxMetaKeySize:
			b.fail("node_meta", "the key %.140q must be 1 to %d letters, digits, - and _", key, maxMetaKeySize)
		case strings.HasPrefix(key, "consul-"):
			b.fail("node_meta", `the key %q starts with "consul-", which is reserved`, key)
		case len(meta[key]) > maxMetaValueSize || !utf8.ValidString(meta[key]):
			b.fail("node_meta", "the value of %q must be at most %d bytes of UTF-8", key, maxMetaValueSize)
		}
	}
	b.config.NodeMeta = meta
}

func (b *builder) checkSettings() {
	c, k := b.config, &b.keys
	setAtLeast(b, "check_update_interval", &c.CheckUpdateInterval, k.CheckUpdateInterval, 0)
	setAtLeast(b, "check_output_max_size", &c.CheckOutputMaxSize, k.CheckOutputMaxSize, 1)
	c.EnableScriptChecks = k.EnableScriptChecks
	c.EnableLocalScriptChecks = k.EnableLocalScriptChecks || k.EnableScriptChecks
	c.EnableAgentTLSForChecks = k.EnableAgentTLSForChecks
}

var logLevels = map[string]slog.Level{
	"trace": LevelTrace, "debug": slog.LevelDebug, "info": slog.LevelInfo,
	"warn": slog.LevelWarn, "warning": slog.LevelWarn, "err": slog.LevelError, "error": slog.LevelError,
}

// ParseLogLevel reads a value of log_level.
func ParseLogLevel(word string) (slog.Level, error) {
	level, known := logLevels[strings.ToLower(word)]
	if !known {
		return level, fmt.Errorf("%.40q is not trace, debug, info, warn or error", word)
	}
	return level, nil
}

func (b *builder) log() {
	log, k := &b.config.Log, &b.keys
	var err error
	if log.Level, err = ParseLogLevel(cmp.Or(k.LogLevel, "info")); err != nil {
		b.fail("log_level", "%w", err)
	}
	log.JSON, log.File = k.LogJSON, k.LogFile
	setAtLeast(b, "log_rotate_duration", &log.RotateDuration, new(cmp.Or(k.LogRotateDuration, log.RotateDuration)), time.Second)
	setAtLeast(b, "log_rotate_bytes", &log.RotateBytes, &k.LogRotateBytes, 0)
	setAtLeast(b, "log_rotate_max_files", &log.RotateMaxFiles, &k.LogRotateMaxFiles, -1)
}
