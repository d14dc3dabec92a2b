//go:build unix

package discover

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCommandsPrintHostsAndKeepTheirSecrets(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	for name, script := range map[string]string{
		"hosts":    `printf '%s\r\n10.0.0.2:8301 10.0.0.3\n' "$1"`,
		"discover": `[ "$*" = '-q addrs region=north provider=aws key="a b"' ] && echo 10.0.0.4`,
		"silent":   "true",
		"endless":  "exec yes",
		"denied":   `echo "no such key: ${1#*=}" >&2; exit 3`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for entry, want := range map[string]string{
		"exec=hosts $HOME;":                   "exec=hosts [$HOME; 10.0.0.2:8301 10.0.0.3] <nil>",
		`region=north provider=aws key="a b"`: "provider=aws [10.0.0.4] <nil>",
		"exec=silent":                         "exec=silent [] it printed no address",
		"exec=endless":                        "exec=endless [] ",
		"exec=denied key=hunter2hunter2":      "exec=denied [] exit status 3: no such key: <hidden>",
	} {
		command, isCommand := Parse(entry)
		hosts, err := command.Run(t.Context())
		if got := fmt.Sprintln(command.Name, hosts, err); !isCommand || !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %.200s, want %s", entry, got, want)
		}
	}
	if _, isCommand := Parse("exec.example.com"); isCommand {
		t.Error("a host's name is taken for a command")
	}
}
