package httpapi

import (
	"net/http"
	"net/http/pprof"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/errkind"
)

func (c *call) listKeys() error {
	keyring, err := c.Agent.Keyring(KeyringList, "")
	if err != nil {
		return err
	}
	return c.reply([]api.Keyring{keyring})
}

func changeKey(op KeyringOp) step {
	return func(c *call) error {
		body, err := decode[api.KeyringRequest](c)
		if err != nil {
			return err
		}
		if body.Key == "" {
			return errkind.Invalidf("Key is missing; give a gossip key in base64, as `muster keygen` prints it")
		}
		_, err = c.Agent.Keyring(op, body.Key)
		return err
	}
}

func (c *call) profile() error {
	if !c.Config.EnableDebug {
		return statusf(http.StatusNotFound, "profiles are off; set enable_debug")
	}
	switch c.subject {
	case "cmdline":
		return statusf(http.StatusNotFound, "the command line is not served, because it may hold secrets")
	case "profile":
		pprof.Profile(c.w, c.r)
	case "symbol":
		pprof.Symbol(c.w, c.r)
	case "trace":
		pprof.Trace(c.w, c.r)
	default:
		pprof.Index(c.w, c.r)
	}
	return nil
}
