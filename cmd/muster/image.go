package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/muster-registry/muster/agent/config"
)

// imageVariable is set by the Dockerfile, to the root of the image's paths. The image has no shell for a script that
// does what Consul's image does before its agent starts.
const imageVariable = "MUSTER_IMAGE_ROOT"

// withoutProgramName lets a container's command start with the program's name, as in `command: consul agent`.
func withoutProgramName(args []string) []string {
	if os.Getenv(imageVariable) != "" && len(args) > 1 && (args[1] == "consul" || args[1] == "muster") {
		return args[1:]
	}
	return args
}

// addImageDefaults supplies the directories whatever the arguments are, and reads the variables of Consul's image.
func addImageDefaults(flags *config.Flags) error {
	root := os.Getenv(imageVariable)
	if root == "" {
		return nil
	}
	preset := func(name, key, value string) {
		flags.Presets = append(flags.Presets, config.Preset{Name: name, Text: fmt.Sprintf("%s = %q", key, value)})
	}
	if !flags.Dev {
		dataDir, err := imageDataDir(root)
		if err != nil {
			return err
		}
		preset("the image", "data_dir", dataDir)
	}
	for variable, key := range map[string]string{"CONSUL_BIND_INTERFACE": "bind_addr", "CONSUL_CLIENT_INTERFACE": "client_addr"} {
		if name := os.Getenv(variable); name != "" {
			preset(variable, key, fmt.Sprintf("{{ GetAllInterfaces | include `name` `^%s$` | sort `type` | attr `address` }}", regexp.QuoteMeta(name)))
		}
	}
	if text := os.Getenv("CONSUL_LOCAL_CONFIG"); text != "" {
		flags.Presets = append(flags.Presets, config.Preset{Name: "CONSUL_LOCAL_CONFIG", Text: text})
	}
	for _, dir := range []string{"consul/config", "etc/muster.d"} {
		// A volume on /consul hides the first.
		if _, err := os.Stat(filepath.Join(root, dir)); !errors.Is(err, fs.ErrNotExist) {
			flags.ConfigPaths = slices.Insert(flags.ConfigPaths, 0, filepath.Join(root, dir))
		}
	}
	return nil
}

// imageDataDir is Consul's if a volume is mounted there or above it.
func imageDataDir(root string) (string, error) {
	mounts, err := os.ReadFile(filepath.Join(root, "proc/self/mounts"))
	if err != nil {
		return "", fmt.Errorf("find the container's volumes: %w", err)
	}
	if bytes.Contains(mounts, []byte(" /consul/data ")) || bytes.Contains(mounts, []byte(" /consul ")) {
		return filepath.Join(root, "consul/data"), nil
	}
	return filepath.Join(root, "var/lib/muster"), nil
}
