package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

func servicesCommand() *cli.Command {
	return &cli.Command{
		Name:     "services",
		Usage:    "Register and deregister services on the agent",
		Commands: []*cli.Command{servicesRegisterCommand(), servicesDeregisterCommand()},
	}
}

func servicesRegisterCommand() *cli.Command {
	definition := []cli.Flag{
		&cli.StringFlag{Name: "name", Usage: "the service's `NAME`"},
		&cli.StringFlag{Name: "id", Usage: "the instance's `ID`, if not the name"},
		&cli.StringFlag{Name: "address", Usage: "its `HOST`, if not the node's"},
		&cli.Uint16Flag{Name: "port", Usage: "its `PORT`", HideDefault: true, Config: cli.IntegerConfig{Base: 10}},
		&cli.StringFlag{Name: "socket", Usage: "the `PATH` of its Unix socket"},
		&cli.StringSliceFlag{Name: "tag", Usage: "a `TAG`"},
		&cli.StringSliceFlag{Name: "meta", Usage: "metadata, as `KEY=VALUE`"},
		&cli.StringSliceFlag{Name: "tagged-address", Usage: "a further address, as `NAME=HOST:PORT`"},
		&cli.StringFlag{Name: "kind", Hidden: true}, // the agent refuses mesh kinds by name
	}
	return &cli.Command{
		Name:      "register",
		Usage:     "Register a service from flags, or services from files",
		ArgsUsage: "[FILE...]",
		Description: `Files hold service blocks in JSON or HCL, as the agent's config files do.
Only a file can give a service checks.

Examples:
  muster services register -name=web -port=8080 -tag=v2 -meta=env=prod
  muster services register web.hcl db.json`,
		Flags: queryFlags(definition...),
		Action: withClient(func(ctx context.Context, cmd *cli.Command, client *api.Client) error {
			services, err := servicesToRegister(cmd, slices.ContainsFunc(definition, cli.Flag.IsSet))
			if err != nil {
				return err
			}
			for _, service := range services {
				if err := agentFor(client, service).RegisterService(ctx, service); err != nil {
					return fmt.Errorf("register %q: %w", cmp.Or(service.ID, service.Name), err)
				}
				if err := say(cmd, "Registered service: %s", service.Name); err != nil {
					return err
				}
			}
			return nil
		}),
	}
}

func servicesToRegister(cmd *cli.Command, hasFlags bool) ([]api.ServiceRegistration, error) {
	switch {
	case cmd.Args().Present() && hasFlags:
		return nil, usageError(cmd, "define the service by flags or by files, not both")
	case cmd.Args().Present():
		return readServiceFiles(cmd)
	case cmd.String("name") == "":
		return nil, usageError(cmd, "give -name, or a file that defines a service")
	}
	meta, err := keyValues(cmd, "meta")
	if err != nil {
		return nil, err
	}
	addresses, err := taggedAddressesFromFlags(cmd)
	if err != nil {
		return nil, err
	}
	return []api.ServiceRegistration{{
		Kind:            cmd.String("kind"),
		ID:              cmd.String("id"),
		Name:            cmd.String("name"),
		Address:         cmd.String("address"),
		Port:            int(cmd.Uint16("port")),
		SocketPath:      cmd.String("socket"),
		Tags:            cmd.StringSlice("tag"),
		Meta:            meta,
		TaggedAddresses: addresses,
	}}, nil
}

func taggedAddressesFromFlags(cmd *cli.Command) (map[string]api.ServiceAddress, error) {
	pairs, err := keyValues(cmd, "tagged-address")
	if err != nil {
		return nil, err
	}
	addresses := map[string]api.ServiceAddress{}
	for name, address := range pairs {
		host, portText, err := net.SplitHostPort(address)
		if err != nil { // a host alone, which may be an IPv6 address
			host, portText = strings.Trim(address, "[]"), "0"
		}
		port, err := strconv.ParseUint(portText, 10, 16)
		if err != nil {
			return nil, fmt.Errorf("-tagged-address %s: the port %q is not a number up to 65535", name, portText)
		}
		addresses[name] = api.ServiceAddress{Address: host, Port: int(port)}
	}
	return addresses, nil
}

func servicesDeregisterCommand() *cli.Command {
	return &cli.Command{
		Name:      "deregister",
		Usage:     "Remove a service by its ID, or the services that files define",
		ArgsUsage: "[FILE...]",
		Description: `Examples:
  muster services deregister -id=web
  muster services deregister web.hcl db.json`,
		Flags:  queryFlags(&cli.StringFlag{Name: "id", Usage: "the instance's `ID`"}),
		Action: withClient(deregisterServices),
	}
}

func deregisterServices(ctx context.Context, cmd *cli.Command, client *api.Client) error {
	if (cmd.String("id") != "") == cmd.Args().Present() {
		return usageError(cmd, "give either -id or files that define services")
	}
	services := []api.ServiceRegistration{{ID: cmd.String("id")}}
	if cmd.Args().Present() {
		var err error
		if services, err = readServiceFiles(cmd); err != nil {
			return err
		}
	}
	for _, service := range services {
		id := cmp.Or(service.ID, service.Name)
		if err := agentFor(client, service).DeregisterService(ctx, id); err != nil {
			return fmt.Errorf("deregister %q: %w", id, err)
		}
		if err := say(cmd, "Deregistered service: %s", id); err != nil {
			return err
		}
	}
	return nil
}

// agentFor acts with a definition's own token if it has one, as the agent does for its config files.
func agentFor(client *api.Client, service api.ServiceRegistration) api.Agent {
	if service.Token != "" {
		client = client.WithToken(service.Token)
	}
	return client.Agent()
}
