//go:build linux

package rig

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

// Usage is what a process takes of its machine.
type Usage struct {
	ResidentMiB, PeakMiB float64
	CPU                  time.Duration
	Files                int
}

// Usage measures the running process.
func (n *Node) Usage() (usage Usage, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("measure %s: %w", n.Name, err)
		}
	}()
	process, err := procfs.NewProc(n.PID())
	if err != nil {
		return usage, err
	}
	status, err := process.NewStatus()
	if err != nil {
		return usage, err
	}
	stat, err := process.Stat()
	if err != nil {
		return usage, err
	}
	usage = Usage{
		ResidentMiB: float64(status.VmRSS) / (1 << 20),
		PeakMiB:     float64(status.VmHWM) / (1 << 20),
		CPU:         time.Duration(stat.CPUTime() * float64(time.Second)),
	}
	usage.Files, err = process.FileDescriptorsLen()
	return usage, err
}
