package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

func syncCommand() *cli.Command {
	return &cli.Command{
		Name:  "sync",
		Usage: "Show which of the agent's services and checks have not reached the catalog, and why",
		Description: `A pending item waits for a server. A refused one was turned down, most often for
its ACL token; register it again with a token that may write it.

Examples:
  muster sync
  muster sync -all -format=json`,
		Flags:        clientFlags(&cli.BoolFlag{Name: "all", Usage: "list the synced items too"}, formatFlag()),
		ArgValidator: noArguments,
		Action:       withClient(showSync),
	}
}

func showSync(ctx context.Context, cmd *cli.Command, client *api.Client) error {
	status, err := client.Agent().Sync(ctx)
	if err != nil {
		return fmt.Errorf("read the sync status: %w", err)
	}
	count := map[string]int{}
	for _, item := range status.Items {
		count[item.State]++
	}
	if !cmd.Bool("all") {
		status.Items = slices.DeleteFunc(status.Items, func(item api.SyncItem) bool { return item.State == api.SyncSynced })
	}
	worstFirst := []string{api.SyncRefused, api.SyncPending, api.SyncSynced}
	slices.SortFunc(status.Items, func(a, b api.SyncItem) int {
		return cmp.Or(slices.Index(worstFirst, a.State)-slices.Index(worstFirst, b.State), cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.ID, b.ID))
	})
	if wantsJSON(cmd) {
		return printJSON(cmd, status)
	}

	now, contact := time.Now(), "No server has been reached."
	if !status.LastContact.IsZero() {
		contact = fmt.Sprintf("Last contact: %s, %s.", status.Server, relativeTime(status.LastContact, now))
	}
	err = say(cmd, "%d synced, %d pending, %d refused. %s", count[api.SyncSynced], count[api.SyncPending], count[api.SyncRefused], contact)
	if err != nil || len(status.Items) == 0 {
		return err
	}
	rows := [][]string{{}, {"Kind", "ID", "State", "Attempts", "Synced", "Retry", "Error"}}
	for _, item := range status.Items {
		rows = append(rows, []string{
			item.Kind, item.ID, item.State, strconv.Itoa(item.Attempts),
			relativeTime(item.LastSynced, now), relativeTime(item.NextAttempt, now), item.Error,
		})
	}
	return printTable(cmd, rows)
}

func relativeTime(t, now time.Time) string {
	switch ahead := t.Sub(now).Round(time.Second); {
	case t.IsZero():
		return "-"
	case ahead > 0:
		return "in " + ahead.String()
	case ahead < 0:
		return ahead.Abs().String() + " ago"
	default:
		return "now"
	}
}
