//go:build unix

package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
)

func TestKeysSurviveAnExportAndAnImport(t *testing.T) {
	t.Parallel()
	term := terminal{t, agenttest.Start(t, agenttest.Options{}).Servers[0].URL}
	term.prints("Success! Data written to: app/db/pool\n", "kv put -flags=7", "/app/db/pool", "-20")
	term.prints("Success! Data written to: app/name\n", "kv put", "app/name", "@"+writeTempFile(t, "value", "a\nb"))
	term.fails(1, "was not written", "kv put -cas -modify-index=0", "app/name", "c")
	term.prints("a\nb\n", "kv get", "app/name")
	term.prints("app/db/\napp/name\n", "kv get -keys", "app/")
	exported, _, _ := runMuster(t, term.words("kv export", "app/")...)
	term.prints("Success! Deleted keys with prefix: app\n", "kv delete -recurse", "app")
	term.fails(1, "No key exists at: app/name", "kv get", "app/name")
	term.prints("Imported: old/app/db/pool\nImported: old/app/name\n", "kv import -prefix=old/", "@"+writeTempFile(t, "keys.json", "\ufeff"+exported))
	term.prints("old/app/db/pool:-20\nold/app/name:a\nb\n", "kv get -recurse", "old")
	term.await(`Flags +7\n`, "kv get -detailed", "old/app/db/pool")
	term.await(`"Key": "old/app/name"`, "watch -type=keyprefix -prefix=old/")
	term.prints("null\n", "watch -type=key -key=none")
}

func TestLockKillsItsCommandWhenItsCheckFails(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	term, mark := terminal{t, node.URL}, filepath.Join(t.TempDir(), "mark")
	term.fails(2, "exited with 3", "lock -child-exit-code", "jobs", "exit 3")
	term.prints("true\n", "lock -n=2", "pool", `test "$MUSTER_LOCK_FENCE" -gt 0 && echo $CONSUL_LOCK_HELD`)
	if err := node.Client.Agent().RegisterCheck(t.Context(), api.CheckRegistration{Name: "db", TTL: api.Duration(1 << 50), Status: api.StatusPassing}); err != nil {
		t.Fatal(err)
	}
	ended := make(chan string)
	go func() {
		_, stderr, _ := runMuster(t, term.words("lock -check=db -lock-delay=10s", "jobs", "trap '' TERM; echo held > "+mark+"; sleep 600")...)
		ended <- stderr
	}()
	awaitFile(t, mark, "held")
	term.fails(1, "not free within", "lock -timeout=1s", "jobs", "true")
	if err := node.Client.Agent().Fail(t.Context(), "db", ""); err != nil {
		t.Error(err)
	}
	if stderr := <-ended; !strings.Contains(stderr, "the lock is lost") {
		t.Errorf("it said %q", stderr)
	}
}

func TestImportCopiesKeysThatAreNotLocked(t *testing.T) {
	t.Parallel()
	from, to := agenttest.Start(t, agenttest.Options{}).Servers[0], agenttest.Start(t, agenttest.Options{}).Servers[0]
	source, term := terminal{t, from.URL}, terminal{t, to.URL}
	session := succeeded(from.Client.Sessions().Create(t.Context(), api.Session{}))(t)
	source.prints("Success! Data written to: colour\n", "kv put", "colour", "blue")
	source.prints("Success! Lock acquired on: leader\n", "kv put -acquire -session="+session, "leader")
	for _, outcome := range []string{"copied", "kept"} {
		stdout, _, code := runMuster(t, term.words("import consul -from="+from.URL)...)
		if report := strings.Join(strings.Fields(stdout), " "); code != exitNoMatch || !strings.Contains(report, "keys 1 of 2 "+outcome) || !strings.Contains(report, "leader skipped") {
			t.Errorf("it exited with %d, and printed %s", code, stdout)
		}
	}
	term.prints("colour:blue\n", "kv get -recurse")
}
