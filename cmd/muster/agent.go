package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/agent"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/internal/logs"
)

func agentCommand() *cli.Command {
	return &cli.Command{
		Name:  "agent",
		Usage: "run this node's agent",
		Description: `SIGHUP reloads the configuration. SIGINT and SIGTERM stop the agent; a client leaves the
cluster first, and a server does not.

Examples:
  muster agent -dev
  muster agent -server -bootstrap-expect=3 -data-dir=/var/lib/muster -retry-join=muster.example.com
  muster agent -config-dir=/etc/muster.d`,
		Flags:        agentFlags(),
		ArgValidator: noArguments,
		Action:       runAgent,
	}
}

func runAgent(ctx context.Context, cmd *cli.Command) (err error) {
	// From the very start, so that an early SIGHUP does not end the process.
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)

	flags, err := readAgentFlags(cmd)
	if err != nil {
		return err
	}
	c, warnings, err := config.Load(flags)
	if err != nil {
		return err
	}
	log, err := openLog(cmd.Root().Writer, c.Log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.close()) }()
	log.warn(warnings)

	limitMemory(log.Logger)

	a, err := agent.Start(c, agent.Options{Logger: log.Logger, LogLevel: &log.level, Reload: func() (*config.Config, error) {
		c, warnings, err := config.Load(flags)
		log.warn(warnings)
		return c, err
	}})
	if err != nil {
		return err
	}
	if c.PIDFile != "" {
		if err := os.WriteFile(c.PIDFile, []byte(strconv.Itoa(os.Getpid())), 0o644); err != nil {
			return errors.Join(fmt.Errorf("write the PID file: %w", err), a.Close())
		}
		defer func() { err = errors.Join(err, os.Remove(c.PIDFile)) }()
	}
	// Not once there is a leader: the first server of a cluster would never get there before the others start.
	notifySystemd(log.Logger, daemon.SdNotifyReady)
	err = obey(ctx, a, c, signals, log.Logger)
	if err = errors.Join(err, a.Err(), a.Close()); err == nil {
		log.Info("agent stopped")
	}
	return err
}

// obey returns when the agent should be closed.
func obey(ctx context.Context, a *agent.Agent, c *config.Config, signals chan os.Signal, logger *slog.Logger) error {
	for {
		select {
		case <-a.Done():
			return nil
		case <-ctx.Done():
			return nil
		case received := <-signals:
			logger.Info("received a signal", "signal", received.String())
			if received == syscall.SIGHUP {
				_ = a.Reload(ctx) // the agent logs a failure, and goes on as it was
				continue
			}
			notifySystemd(logger, daemon.SdNotifyStopping)
			// A second signal ends the process at once.
			signal.Reset(os.Interrupt, syscall.SIGTERM)
			if received == syscall.SIGTERM && c.LeaveOnTerminate || received == os.Interrupt && !c.SkipLeaveOnInterrupt {
				return a.Leave(ctx)
			}
			return nil
		}
	}
}

// notifySystemd does nothing unless systemd started the agent with Type=notify.
func notifySystemd(logger *slog.Logger, state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		logger.Warn("cannot notify systemd", "error", err)
	}
}

type agentLog struct {
	*slog.Logger
	level slog.LevelVar
	close func() error
}

func openLog(to io.Writer, settings config.Log) (*agentLog, error) {
	log := &agentLog{close: func() error { return nil }}
	if settings.File != "" {
		file, err := logs.OpenFile(settings.File, logs.Rotation{After: settings.RotateDuration, Bytes: settings.RotateBytes, Keep: settings.RotateMaxFiles})
		if err != nil {
			return nil, fmt.Errorf("log_file: %w", err)
		}
		to, log.close = io.MultiWriter(to, file), file.Close
	}
	log.level.Set(settings.Level)
	log.Logger = slog.New(logs.NewHandler(to, &log.level, settings.JSON))
	return log, nil
}

func (l *agentLog) warn(warnings []config.Warning) {
	for _, warning := range warnings {
		l.Warn(warning.String())
	}
}
