//go:build linux

package rig

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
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

// Scrape picks a number out of the text at a path, such as a profile or the metrics.
func (n *Node) Scrape(ctx context.Context, path, token string, number *regexp.Regexp) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	url := n.URL() + path
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err
	}
	match := number.FindSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf("%s answered %s without %q", url, response.Status, number)
	}
	return strconv.ParseFloat(string(match[1]), 64)
}

// Median is the middle one of some samples, or the higher of the two.
func Median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }
