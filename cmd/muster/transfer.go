package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

const progressEvery = 200 * time.Millisecond

// withPatientClient is like withClient, for a command that takes as long as its data does.
// A signal ends its context, so that it can clean up and say how far it came.
func withPatientClient(action func(context.Context, *cli.Command, *api.Client) error) cli.ActionFunc {
	return func(ctx context.Context, cmd *cli.Command) error {
		client, err := newClient(cmd)
		if err != nil {
			return err
		}
		defer client.Close()
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // a second signal ends the process
		return withAddressHint(action(ctx, cmd, client))
	}
}

// progressScreen returns standard error if it is a terminal, and otherwise a writer that shows nothing.
func progressScreen(cmd *cli.Command) io.Writer {
	if file, ok := cmd.Root().ErrWriter.(*os.File); ok && isatty.IsTerminal(file.Fd()) {
		return file
	}
	return io.Discard
}

// A transfer shows how far some bytes have come, and ends its context if none moves for commandTimeout.
type transfer struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	stall  *time.Timer
	label  string
	total  int64 // 0 if it is not known

	mu     sync.Mutex // net/http may still read a body after the answer has come
	screen io.Writer
	moved  int64
	drawn  time.Time
	width  int // of the line on the screen
}

func startTransfer(ctx context.Context, screen io.Writer, label string, total int64) *transfer {
	t := &transfer{screen: screen, label: label, total: total}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.stall = time.AfterFunc(commandTimeout, func() { t.cancel(fmt.Errorf("gave up after %v with no progress", commandTimeout)) })
	return t
}

// Write counts bytes that have moved.
func (t *transfer) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return 0, context.Cause(t.ctx)
	}
	t.stall.Reset(commandTimeout)
	t.moved += int64(len(data))
	if time.Since(t.drawn) >= progressEvery {
		t.drawLocked(t.describeLocked())
	}
	return len(data), nil
}

func (t *transfer) describeLocked() string {
	const mebibyte = 1 << 20
	if t.total == 0 {
		return fmt.Sprintf("%s: %.1f MiB", t.label, float64(t.moved)/mebibyte)
	}
	return fmt.Sprintf("%s: %.1f of %.1f MiB", t.label, float64(t.moved)/mebibyte, float64(t.total)/mebibyte)
}

func (t *transfer) drawLocked(line string) {
	_, _ = fmt.Fprintf(t.screen, "\r%-*s\r", t.width, line) // a lost terminal is no reason to give up a backup
	t.width, t.drawn = len(line), time.Now()
}

// await says what is being waited for now that all has moved. That may take any time.
func (t *transfer) await(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stall.Stop()
	if t.ctx.Err() == nil {
		t.drawLocked(what)
	}
}

// end clears the line.
func (t *transfer) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stall.Stop()
	t.cancel(nil)
	t.drawLocked("")
}

// notifyingReader calls atEnd when it comes to its end.
type notifyingReader struct {
	io.Reader
	atEnd func()
}

func (r notifyingReader) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into)
	if errors.Is(err, io.EOF) {
		r.atEnd()
	}
	return n, err
}
