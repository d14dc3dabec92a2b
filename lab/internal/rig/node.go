//go:build linux

package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/muster-registry/muster/api"
)

// Node is one agent process, over all of its runs. Its methods are safe for concurrent use; its fields are read by Start.
type Node struct {
	Name   string
	Addr   netip.Addr
	Server bool
	Binary string
	// Join, HCL and Env are the addresses to join, configuration fragments and further environment variables.
	Join     []netip.Addr
	HCL, Env []string

	DataDir, LogPath string
	Client           *api.Client

	mu  sync.Mutex
	run *run // nil before the first start
}

type run struct {
	process *os.Process
	exited  chan struct{}
	err     error // set before exited is closed
}

func (r *run) over() bool {
	select {
	case <-r.exited:
		return true
	default:
		return false
	}
}

// URL is that of the HTTP API.
func (n *Node) URL() string { return "http://" + netip.AddrPortFrom(n.Addr, HTTPPort).String() }

// Start launches the process and waits until it answers HTTP.
func (n *Node) Start(ctx context.Context) error {
	if err := n.Launch(); err != nil {
		return err
	}
	err := Await(ctx, n.Name+" to answer", 30*time.Second, func(ctx context.Context) error {
		if _, err := n.Client.Agent().Version(ctx); api.StatusCode(err) == 0 && n.Running() {
			return err
		}
		return nil
	})
	return errors.Join(err, n.Exit())
}

// Launch starts the process and does not wait for it.
func (n *Node) Launch() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.run != nil && !n.run.over() {
		return fmt.Errorf("start %s: it is running", n.Name)
	}
	log, err := os.OpenFile(n.LogPath, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	cmd := exec.Command(n.Binary, "agent", "-node", n.Name, "-bind", n.Addr.String(), "-client", n.Addr.String(), "-data-dir", n.DataDir)
	for _, address := range n.Join {
		cmd.Args = append(cmd.Args, "-retry-join", address.String())
	}
	for _, fragment := range n.HCL {
		cmd.Args = append(cmd.Args, "-hcl", fragment)
	}
	cmd.Env = append(os.Environ(), n.Env...)
	// Through a pipe, so that a process that may write no file still logs.
	cmd.Stdout = struct{ io.Writer }{log}
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return errors.Join(fmt.Errorf("start %s: %w", n.Name, err), log.Close())
	}
	r := &run{process: cmd.Process, exited: make(chan struct{})}
	n.run = r
	go func() { // ends with the process, which Kill awaits
		r.err = errors.Join(cmd.Wait(), log.Close())
		close(r.exited)
	}()
	return nil
}

// AwaitListed waits until the node finds itself healthy in the catalog.
func (n *Node) AwaitListed(ctx context.Context) error {
	return Await(ctx, n.Name+" to be listed", time.Minute, func(ctx context.Context) error {
		checks, _, err := n.Client.Health().Node(ctx, n.Name, api.Query{})
		if err == nil && !slices.ContainsFunc(checks, func(c api.HealthCheck) bool { return c.CheckID == "serfHealth" && c.Status == "passing" }) {
			return errors.New("its serfHealth is not passing")
		}
		return err
	})
}

func (n *Node) current() *run {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.run
}

// Running reports whether there is a process, paused or not.
func (n *Node) Running() bool {
	r := n.current()
	return r != nil && !r.over()
}

// Exit says how the last run ended. It is nil while the node runs, and before its first start.
func (n *Node) Exit() error {
	r := n.current()
	if r == nil || !r.over() {
		return nil
	}
	return errors.Join(fmt.Errorf("%s has exited; see %s", n.Name, n.LogPath), r.err)
}

// PID is that of the last run, or 0 before the first.
func (n *Node) PID() int {
	if r := n.current(); r != nil {
		return r.process.Pid
	}
	return 0
}

// Signal sends a signal to the process, if there is one.
func (n *Node) Signal(signal os.Signal) error {
	r := n.current()
	if r == nil {
		return nil
	}
	if err := r.process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

// Kill ends the process as a crash would, and waits until it is gone.
func (n *Node) Kill() error {
	r := n.current()
	if err := n.Signal(os.Kill); err != nil || r == nil {
		return err
	}
	<-r.exited
	return nil
}
