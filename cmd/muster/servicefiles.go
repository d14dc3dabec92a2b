package main

import (
	"errors"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

// readServiceFiles returns the services in the files and directories that cmd names, read
// as an agent would. It reads them all first, so that a bad file changes nothing.
func readServiceFiles(cmd *cli.Command) ([]api.ServiceRegistration, error) {
	c, warnings, err := config.Validate(cmd.Args().Slice(), "")
	if err != nil {
		return nil, err
	}
	for _, warning := range warnings {
		warn(cmd, "%s", warning)
	}
	if len(c.Services) == 0 {
		return nil, errors.New(`the files define no service; wrap each definition in a "service" block`)
	}
	for _, check := range c.Checks {
		warn(cmd, "%s: this command skips a check outside a service block; move it inside", check.Position)
	}
	var services []api.ServiceRegistration
	for _, service := range c.Services {
		services = append(services, service.Registration)
	}
	return services, nil
}
