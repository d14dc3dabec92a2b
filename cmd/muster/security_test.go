//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-registry/muster/agent/agenttest"
)

// reader follows a page's shell blocks in one directory. Exported variables carry over from block to block.
type reader struct {
	t        *testing.T
	dir, bin string
}

// start runs a script, and returns a way to read what it has printed. It is killed when the test ends.
func (r reader) start(script string) (*exec.Cmd, func() string) {
	t := r.t
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close() //nolint:errcheck // only the shell writes to it
	shell := exec.CommandContext(t.Context(), "sh", "-ec", "if [ -f exported ]; then . ./exported; fi\n"+script)
	shell.Dir, shell.Stdout, shell.Stderr, shell.SysProcAttr = r.dir, output, output, &syscall.SysProcAttr{Setpgid: true}
	shell.Env = []string{"PATH=" + r.bin + ":" + os.Getenv("PATH"), asMuster + "=1", "GORACE=atexit_sleep_ms=0"}
	shell.Cancel = func() error { return syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) }
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	printed := func() string {
		text, err := os.ReadFile(output.Name())
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	t.Cleanup(func() {
		if _ = shell.Wait(); t.Failed() { // it has been killed, or waited for
			t.Logf("%.80s...\nprinted:\n%s", script, printed())
		}
	})
	return shell, printed
}

func (r reader) run(script string) string {
	r.t.Helper()
	const finished = "the block has finished"
	shell, printed := r.start("trap 'echo " + finished + "' EXIT\n" + script + "\nexport -p > exported")
	agenttest.Eventually(r.t, finished, func() bool { return strings.Contains(printed(), finished) })
	if err := shell.Wait(); err != nil {
		r.t.Fatalf("%.80s...: %v", script, err)
	}
	return printed()
}

func TestSecureSetUpOnThePage(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("the page uses curl")
	}
	page, err := os.ReadFile("../../docs/security.md")
	if err != nil {
		t.Fatal(err)
	}
	r := reader{t, t.TempDir(), t.TempDir()}
	self, err := os.Executable()
	if err == nil {
		err = os.Symlink(self, filepath.Join(r.bin, "muster"))
	}
	if err != nil {
		t.Fatal(err)
	}
	network := fmt.Sprintf("127.%d.%d.", 1+rand.N(254), rand.N(255))
	local := strings.NewReplacer("10.0.0.", network, "127.0.0.1", network+"4",
		"/etc/muster.d", "$PWD/$node", "/var/lib/muster", "$PWD/data-$node").Replace(string(page))

	var watched func() string
	for _, block := range regexp.MustCompile("(?s)```sh\n(#[^\n]*)\n(.*?)```").FindAllStringSubmatch(local, -1) {
		switch where, script := block[1], block[2]; {
		case strings.Contains(where, "each server"):
			for n := 1; n <= 3; n++ {
				r.start(fmt.Sprintf("node=server-%d\n%s", n, script))
			}
		case strings.Contains(where, "application node; keeps running"):
			r.start("node=app-1\n" + script)
		case strings.Contains(where, "keeps running"):
			_, watched = r.start(script)
			agenttest.Eventually(t, "the watch finds no passing instance", func() bool { return strings.HasPrefix(watched(), "[]") })
		default:
			r.run(script)
		}
	}
	if watched == nil {
		t.Fatal("the page starts no watch")
	}
	agenttest.Eventually(t, "the watch sees the instance come and go", func() bool {
		return regexp.MustCompile(`(?s)"service:web".*\n\[\]\s*$`).MatchString(watched())
	})

	if printed := r.run("muster validate $PWD/server-1; muster validate $PWD/app-1"); printed != strings.Repeat("Configuration is valid!\n", 2)+"the block has finished\n" {
		t.Errorf("the page's files draw a warning: %s", printed)
	}
	for script, words := range map[string]string{
		"muster operator raft list-peers -token-file=operator.token": "server-3",
		"! muster drain -node=app-1 -token-file=operator.token":      "Permission denied",
		"muster catalog nodes -token-file=prometheus.token":          "app-1",
		"muster services register -name=job -token-file=nomad.token": "Registered",
		"! CONSUL_HTTP_TOKEN_FILE= muster services register web.hcl": "Permission denied",
		"! muster services register -name=db -token-file=web.token":  "Permission denied",
		"! CONSUL_CLIENT_CERT= CONSUL_CLIENT_KEY= muster members":    "muster: ",
		"muster keyring -list -token-file=management.token":          "[4/4]",
		"muster sync -token-file=management.token":                   " 0 refused",
		"muster acl token read -self -token-file=management.token":   "global-management",
	} {
		if printed := r.run(script); !strings.Contains(printed, words) {
			t.Errorf("%s printed %q, want %q", script, printed, words)
		}
	}
}
