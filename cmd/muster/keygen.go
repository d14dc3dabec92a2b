package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"

	"github.com/urfave/cli/v3"
)

// gossipKeyBytes selects AES-256.
const gossipKeyBytes = 32

func keygenCommand() *cli.Command {
	return &cli.Command{
		Name:  "keygen",
		Usage: "Print a new key for encrypting gossip",
		Description: `Give every agent the same key, as encrypt in its configuration.

Example:
  muster keygen`,
		ArgValidator: noArguments,
		Action: func(_ context.Context, cmd *cli.Command) error {
			key := make([]byte, gossipKeyBytes)
			if _, err := rand.Read(key); err != nil {
				return err
			}
			return say(cmd, "%s", base64.StdEncoding.EncodeToString(key))
		},
	}
}
