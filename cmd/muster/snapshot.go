package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/server/raftstore"
)

func snapshotCommand() *cli.Command {
	oneFile := func(_ context.Context, cmd *cli.Command) error {
		if cmd.NArg() != 1 {
			return usageError(cmd, "name one file")
		}
		return nil
	}
	return &cli.Command{
		Name:  "snapshot",
		Usage: "Save, inspect or restore the catalog",
		Description: `A snapshot holds every ACL token's secret: keep it as safe as they are.

Examples:
  muster snapshot save backup.snap
  muster snapshot inspect backup.snap
  muster snapshot restore backup.snap`,
		Commands: []*cli.Command{
			{Name: "save", Usage: "Save the catalog to a file, once it is verified", ArgsUsage: "FILE", ArgValidator: oneFile, Flags: queryFlags(), Action: withClient(saveSnapshot)},
			{Name: "inspect", Usage: "Verify a file and count what it holds", ArgsUsage: "FILE", ArgValidator: oneFile, Flags: []cli.Flag{formatFlag()}, Action: inspectSnapshot},
			{Name: "restore", Usage: "Replace the catalog with a file; agents then repair their own nodes", ArgsUsage: "FILE", ArgValidator: oneFile, Flags: clientFlags(), Action: withClient(restoreSnapshot)},
		},
	}
}

func saveSnapshot(ctx context.Context, cmd *cli.Command, client *api.Client) error {
	archive, err := client.Operator().SaveSnapshot(ctx, api.Query{Datacenter: cmd.String("datacenter"), Stale: cmd.Bool("stale")})
	if err != nil {
		return fmt.Errorf("save a snapshot: %w", err)
	}
	state, err := raftstore.ReadArchive(bytes.NewReader(archive))
	if err != nil {
		return fmt.Errorf("verify the snapshot: %w", err)
	}
	if err := replaceFile(cmd.Args().First(), archive); err != nil {
		return fmt.Errorf("write the snapshot: %w", err)
	}
	return say(cmd, "Saved and verified snapshot to index %d", state.Index)
}

// replaceFile never leaves half a file where a good one was. The new one is readable only by its owner.
func replaceFile(path string, content []byte) error {
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = draft.Write(content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return nil
}

func readSnapshot(path string) ([]byte, *catalog.State, error) {
	archive, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	state, err := raftstore.ReadArchive(bytes.NewReader(archive))
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return archive, state, nil
}

func inspectSnapshot(_ context.Context, cmd *cli.Command) error {
	archive, state, err := readSnapshot(cmd.Args().First())
	if err != nil {
		return err
	}
	census := state.Census()
	if wantsJSON(cmd) {
		return printJSON(cmd, struct {
			Index uint64
			Size  int
			catalog.Census
		}{state.Index, len(archive), census})
	}
	return printTable(cmd, [][]string{
		{"Index", strconv.FormatUint(state.Index, 10)}, {"Size", strconv.Itoa(len(archive))},
		{"Nodes", strconv.Itoa(census.Nodes)}, {"Services", strconv.Itoa(census.Services)}, {"Checks", strconv.Itoa(census.Checks)},
		{"Drains", strconv.Itoa(census.Drains)}, {"Tokens", strconv.Itoa(census.Tokens)},
		{"Policies", strconv.Itoa(census.Policies)}, {"Roles", strconv.Itoa(census.Roles)},
	})
}

func restoreSnapshot(ctx context.Context, cmd *cli.Command, client *api.Client) error {
	archive, _, err := readSnapshot(cmd.Args().First())
	if err != nil {
		return fmt.Errorf("nothing was restored: %w", err)
	}
	if err := client.Operator().RestoreSnapshot(ctx, bytes.NewReader(archive)); err != nil {
		return fmt.Errorf("restore the snapshot: %w", err)
	}
	return say(cmd, "Restored snapshot")
}
