package httpapi

import (
	"cmp"
	"os"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/disk"
	"github.com/shirou/gopsutil/v4/host"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/muster-registry/muster/api"
)

func (c *call) host() error {
	answer := api.Host{CollectionTime: time.Now().UnixNano()}
	read := func(part string, err error) bool {
		if err != nil {
			answer.Errors = append(answer.Errors, part+": "+err.Error())
		}
		return err == nil
	}
	if h, err := host.InfoWithContext(c.ctx); read("Host", err) {
		answer.Host = &api.HostSystem{Hostname: h.Hostname, OS: h.OS, KernelArch: h.KernelArch, KernelVersion: h.KernelVersion, Uptime: h.Uptime}
	}
	if processors, err := cpu.InfoWithContext(c.ctx); read("CPU", err) {
		for _, p := range processors {
			answer.CPU = append(answer.CPU, api.HostCPU{CPU: int(p.CPU), Cores: int(p.Cores), ModelName: p.ModelName})
		}
	}
	if m, err := mem.VirtualMemoryWithContext(c.ctx); read("Memory", err) {
		answer.Memory = &api.HostMemory{Total: m.Total, Available: m.Available, Used: m.Used, UsedPercent: m.UsedPercent}
	}
	if d, err := disk.UsageWithContext(c.ctx, cmp.Or(c.Config.DataDir, os.TempDir())); read("Disk", err) {
		answer.Disk = &api.HostDisk{Path: d.Path, Total: d.Total, Free: d.Free, Used: d.Used, UsedPercent: d.UsedPercent}
	}
	return c.reply(answer)
}
