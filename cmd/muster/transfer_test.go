package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/urfave/cli/v3"
)

func TestTransferEndsOnlyWhenItStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen strings.Builder
		slow := startTransfer(t.Context(), &screen, "Sending", 3<<20)
		for range 3 {
			time.Sleep(commandTimeout - time.Second)
			_, err := slow.Write(make([]byte, 1<<20))
			succeed(t, err)
		}
		slow.await("Waiting")
		time.Sleep(time.Hour)
		succeed(t, slow.ctx.Err())
		slow.end()
		want := "\rSending: 1.0 of 3.0 MiB\r\rSending: 2.0 of 3.0 MiB\r\rSending: 3.0 of 3.0 MiB\r\rWaiting                \r\r       \r"
		if screen.String() != want {
			t.Errorf("showed %q, want %q", screen.String(), want)
		}

		stalled, started := startTransfer(t.Context(), io.Discard, "Saving", 0), time.Now()
		defer stalled.end()
		<-stalled.ctx.Done()
		if cause := context.Cause(stalled.ctx); time.Since(started) != commandTimeout || !strings.Contains(cause.Error(), "no progress") {
			t.Errorf("ended after %v: %v", time.Since(started), cause)
		}
	})
}

func TestProgressIsNotShownInAFile(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	succeed(t, err)
	if screen := progressScreen(&cli.Command{ErrWriter: file}); screen != io.Discard {
		t.Errorf("progress goes to %v", screen)
	}
	succeed(t, file.Close())
}

func TestFailedSaveKeepsTheOldFileAndLeavesNoOther(t *testing.T) {
	startCannedAgent(t, map[string]string{"/v1/snapshot": "not an archive"})
	path := writeTempFile(t, "backup.snap", "the last good one")
	expectFailure(t, exitFailure, "verify the snapshot: damaged", "snapshot", "save", path)
	content, err := os.ReadFile(path)
	succeed(t, err)
	files, err := os.ReadDir(filepath.Dir(path))
	succeed(t, err)
	if string(content) != "the last good one" || len(files) != 1 {
		t.Errorf("the file holds %q, and the directory %v", content, files)
	}
}
