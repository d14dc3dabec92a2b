package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/muster-registry/muster/api"
)

// exportedKey has the form that Consul's commands read and write.
type exportedKey struct {
	Key   string `json:"key"`
	Flags uint64 `json:"flags"`
	Value []byte `json:"value"`
}

func exportKeys(ctx context.Context, cmd *cli.Command, client *api.Client) error {
	pairs, meta, err := client.KV().List(ctx, keyArgument(cmd), keyQuery(cmd))
	if err != nil {
		return err
	}
	if meta.FilteredByACLs {
		warn(cmd, "the token may not read some of the keys, which are left out")
	}
	exported := make([]exportedKey, len(pairs))
	for i, pair := range pairs {
		exported[i] = exportedKey{pair.Key, pair.Flags, append([]byte{}, pair.Value...)}
	}
	return printJSON(cmd, exported)
}

// importKeys reads all of its input before it writes anything.
func importKeys(ctx context.Context, cmd *cli.Command, client *api.Client) error {
	if !cmd.Args().Present() {
		return usageError(cmd, "give the JSON, @FILE, or - for standard input")
	}
	data, err := dataOf(cmd, cmd.Args().First())
	if err != nil {
		return err
	}
	keys, err := parseExport(data)
	if err != nil {
		return fmt.Errorf("the input is not what `kv export` prints: %w", err)
	}
	folder := strings.Trim(cmd.String("prefix"), "/")
	for i, key := range keys {
		name := strings.TrimLeft(folder+"/"+strings.TrimLeft(key.Key, "/"), "/")
		if err := client.KV().Put(ctx, api.KVPair{Key: name, Flags: key.Flags, Value: key.Value}); err != nil {
			return fmt.Errorf("write %q, after %d of %d keys; the import is safe to repeat: %w", name, i, len(keys), err)
		}
		if err := say(cmd, "Imported: %s", name); err != nil {
			return err
		}
	}
	return nil
}

// parseExport takes a file as Windows saves it too, with a byte order mark and perhaps in UTF-16.
func parseExport(data []byte) (keys []exportedKey, _ error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &keys); err != nil {
		return nil, err
	}
	for i, key := range keys {
		if strings.Trim(key.Key, "/") == "" {
			return nil, fmt.Errorf("entry %d has no key", i+1)
		}
	}
	return keys, nil
}
