package main

import (
	"errors"
	"log/slog"
	"math"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// limitMemory has the collector work harder as the process nears its container's limit, where the kernel would kill it.
// GOMEMLIMIT takes precedence.
func limitMemory(logger *slog.Logger) {
	limit, err := memlimit.Set()
	switch {
	case errors.Is(err, memlimit.ErrNoCgroup), errors.Is(err, memlimit.ErrCgroupsNotSupported):
	case err != nil:
		logger.Warn("cannot find the container's memory limit; if there is one, set GOMEMLIMIT a tenth below it", "error", err)
	case limit < math.MaxInt64:
		logger.Info("keeping within a memory limit", "mib", limit>>20)
	}
}
