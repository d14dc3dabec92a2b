package agent

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	"github.com/muster-registry/muster/agent/httpapi"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/errkind"
)

// Keyring acts on the gossip keys of every member.
func (a *Agent) Keyring(op httpapi.KeyringOp, key string) (api.Keyring, error) {
	keys := a.pool.Keys()
	if keys == nil {
		return api.Keyring{}, errkind.Invalidf("gossip is not encrypted, so there is no keyring; set encrypt on every agent first")
	}
	if raw, err := base64.StdEncoding.DecodeString(key); op != httpapi.KeyringList && (err != nil || memberlist.ValidateKey(raw) != nil) {
		return api.Keyring{}, errkind.Invalidf("Key must be 16, 24 or 32 bytes in base64, as `muster keygen` prints")
	}
	act := map[httpapi.KeyringOp]func(string) (*serf.KeyResponse, error){
		httpapi.KeyringList:    func(string) (*serf.KeyResponse, error) { return keys.ListKeys() },
		httpapi.KeyringInstall: keys.InstallKey, httpapi.KeyringUse: keys.UseKey, httpapi.KeyringRemove: keys.RemoveKey,
	}[op]
	response, err := act(key)
	if err != nil {
		if troubled := slices.Sorted(maps.Keys(response.Messages)); len(troubled) > 0 {
			err = fmt.Errorf("%w; %s says: %s", err, troubled[0], response.Messages[troubled[0]])
		}
		return api.Keyring{}, err
	}
	return api.Keyring{
		Datacenter: a.config.Datacenter, Messages: response.Messages,
		Keys: response.Keys, PrimaryKeys: response.PrimaryKeys, NumNodes: response.NumNodes,
	}, nil
}
