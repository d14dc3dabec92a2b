package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/cmd/muster/internal/importer"
)

func importCommand() *cli.Command {
	source := func(name, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Usage: usage, Category: "Reaching Consul"}
	}
	return &cli.Command{
		Name:  "import",
		Usage: "Copy what another registry holds",
		Commands: []*cli.Command{{
			Name:  "consul",
			Usage: "Copy ACLs, external nodes and keys from a live Consul, or an agent's registrations from its data directory",
			Description: `Consul is only read, and an import is safe to repeat. Exits with 2 if something does not carry over.
A service or node that lacks one of its checks is left critical. If even that fails, it exits with 1.

Examples:
  muster import consul -from=consul-1:8500 -from-token-file=consul.token -dry-run
  muster import consul -from=consul-1:8500 -from-token-file=consul.token -token-file=muster.token
  muster import consul -data-dir=/var/lib/consul`,
			Flags: clientFlags(
				&cli.StringFlag{Name: "data-dir", Usage: "the data `DIRECTORY` of this node's Consul agent"},
				&cli.BoolFlag{Name: "dry-run", Usage: "only list what would and would not carry over; needs no Muster agent"},
				formatFlag(),
				source("from", "the `ADDRESS` of a Consul agent: host:port, a URL or unix:///path"),
				source("from-token", "the `SECRET` of a management token"),
				source("from-token-file", "a `FILE` that holds the secret"),
				source("from-ca-file", "a `FILE` of CA certificates to trust"),
				source("from-client-cert", "the certificate `FILE` to present"),
				source("from-client-key", "the key `FILE` of that certificate"),
				source("from-tls-server-name", "the `NAME` to expect in Consul's certificate"),
			),
			ArgValidator: noArguments,
			Action:       importConsul,
		}},
	}
}

func importConsul(ctx context.Context, cmd *cli.Command) error {
	if cmd.String("from") == "" && cmd.String("data-dir") == "" {
		return usageError(cmd, "give Consul's address with -from, its agent's -data-dir, or both")
	}
	im := importer.DryRun()
	if !cmd.Bool("dry-run") {
		muster, err := newClient(cmd)
		if err != nil {
			return err
		}
		defer muster.Close()
		if im, err = importer.New(ctx, muster); err != nil {
			return withAddressHint(err)
		}
	}
	failure := copyFromConsul(ctx, cmd, im)
	if failure != nil && len(im.Items) == 0 {
		return failure
	}
	if err := printImport(cmd, im.Items); err != nil {
		return err
	}
	return importVerdict(im.Items, failure)
}

// importVerdict tells of the worst that happened.
func importVerdict(items []importer.Item, failure error) error {
	counts := map[importer.Outcome]int{}
	for _, item := range items {
		counts[item.Outcome]++
	}
	if exposed := counts[importer.NotHeld]; exposed > 0 {
		warning := fmt.Sprintf("%d marked %q may be served without a check; remove the cause that each row names, and import again", exposed, importer.NotHeld)
		if failure != nil {
			return fmt.Errorf("%w; and %s", failure, warning)
		}
		return errors.New(warning)
	}
	if failure != nil {
		return fmt.Errorf("%w; the import is safe to repeat", failure)
	}
	if skipped := counts[importer.Skipped]; skipped > 0 {
		return cli.Exit(fmt.Sprintf("%d of %d items do not carry over", skipped, len(items)), exitNoMatch)
	}
	return nil
}

// copyFromConsul takes the cluster first, since an agent's registrations need its tokens.
func copyFromConsul(ctx context.Context, cmd *cli.Command, im *importer.Importer) error {
	if cmd.String("from") != "" {
		consul, err := api.New(api.Config{
			Address: cmd.String("from"), Token: cmd.String("from-token"), TokenFile: cmd.String("from-token-file"),
			TLS: api.TLSConfig{
				CAFile: cmd.String("from-ca-file"), CertFile: cmd.String("from-client-cert"),
				KeyFile: cmd.String("from-client-key"), ServerName: cmd.String("from-tls-server-name"),
			},
		})
		if err != nil {
			return fmt.Errorf("-from: %w", err)
		}
		defer consul.Close()
		if err := im.ACLs(ctx, consul); err != nil {
			return err
		}
		if err := im.ExternalNodes(ctx, consul); err != nil {
			return err
		}
		if err := im.Keys(ctx, consul); err != nil {
			return err
		}
	}
	if cmd.String("data-dir") == "" {
		return nil
	}
	dir, err := importer.ReadDataDir(cmd.String("data-dir"))
	if err != nil {
		return err
	}
	return im.Agent(ctx, dir)
}

func printImport(cmd *cli.Command, items []importer.Item) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, append([]importer.Item{}, items...))
	}
	rows := [][]string{{"Kind", "Name", "Outcome", "Detail"}}
	for _, item := range items {
		rows = append(rows, []string{item.Kind, item.Name, string(item.Outcome), item.Detail})
	}
	return printTable(cmd, rows)
}
