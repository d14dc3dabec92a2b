// Package discover runs the programs that retry_join can name in place of an address.
package discover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/muster-registry/muster/internal/subprocess"
)

const (
	timeout        = 30 * time.Second
	maxOutputBytes = 64 << 10
	// minSecretBytes is below the length of any cloud's keys.
	minSecretBytes = 8
)

// Command prints the hosts to join, with white space between them. Its arguments may hold credentials.
type Command struct {
	// Name is safe to log.
	Name string
	args []string
}

// Parse reads exec=PROGRAM ARGUMENTS, or the provider=NAME KEY=VALUE of a cloud. It reports false for any other entry.
func Parse(entry string) (Command, bool) {
	if line, isExec := strings.CutPrefix(strings.TrimSpace(entry), "exec="); isExec {
		args := strings.Fields(line)
		return Command{Name: "exec=" + strings.Join(args[:min(len(args), 1)], ""), args: args}, true
	}
	for _, field := range strings.Fields(entry) {
		if strings.HasPrefix(field, "provider=") {
			// That program joins its arguments and reads the quotes itself.
			return Command{Name: field, args: []string{"discover", "-q", "addrs", entry}}, true
		}
	}
	return Command{}, false
}

// Check refuses a command whose program is not there.
func (c Command) Check() error {
	if len(c.args) == 0 {
		return errors.New("exec= names no program")
	}
	_, err := exec.LookPath(c.args[0])
	switch {
	case err == nil:
		return nil
	case strings.HasPrefix(c.Name, "provider="):
		return errors.New("cloud auto-join (provider=) needs the program `discover` from go-discover on the PATH; " +
			"install it, or list addresses, a DNS name or exec=COMMAND")
	default:
		return err
	}
}

// Run returns the hosts, of which there is at least one.
func (c Command) Run(ctx context.Context) ([]string, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var stdout, stderr boundedBuffer
	cmd := subprocess.Command(ctx, c.args)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := subprocess.Run(cmd); err != nil {
		return nil, fmt.Errorf("%w: %.300s", err, c.redact(strings.TrimSpace(stderr.text.String())))
	}
	hosts := strings.Fields(stdout.text.String())
	if len(hosts) == 0 {
		return nil, errors.New("it printed no address")
	}
	return hosts, nil
}

// redact takes the arguments' values out of what the program said.
func (c Command) redact(text string) string {
	for _, field := range strings.Fields(strings.Join(c.args[1:], " ")) {
		if _, value, isPair := strings.Cut(field, "="); isPair {
			field = value
		}
		field = strings.Trim(field, `"`)
		if len(field) >= minSecretBytes {
			text = strings.ReplaceAll(text, field, "<hidden>")
		}
	}
	return text
}

type boundedBuffer struct{ text bytes.Buffer }

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if b.text.Len()+len(data) > maxOutputBytes {
		return 0, fmt.Errorf("it printed over %d bytes", maxOutputBytes)
	}
	return b.text.Write(data)
}
