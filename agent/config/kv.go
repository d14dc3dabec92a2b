package config

import (
	"time"

	"github.com/muster-registry/muster/catalog"
)

// maxTxnBytes leaves room for the largest value in base64.
const maxTxnBytes = 2 * catalog.MaxValueBytes

// Keys holds the limits on keys and sessions.
type Keys struct {
	// MaxValueBytes and MaxTxnBytes bound what this agent takes in one request.
	MaxValueBytes, MaxTxnBytes int64
	// Quota and SessionTTLMin count on the leader.
	Quota         int64
	SessionTTLMin time.Duration
}

func (b *builder) keyLimits() {
	k, given := &b.config.Keys, &b.keys.Limits
	setAtLeast(b, "limits.kv_max_value_size", &k.MaxValueBytes, given.KVMaxValueSize, 1)
	if k.MaxValueBytes > catalog.MaxValueBytes {
		b.warn("limits.kv_max_value_size", "it is lowered to 4 MiB, since a larger value would hold up news of health")
		k.MaxValueBytes = catalog.MaxValueBytes
	}
	k.MaxTxnBytes = max(k.MaxTxnBytes, 2*k.MaxValueBytes)
	setAtLeast(b, "limits.txn_max_req_len", &k.MaxTxnBytes, given.TxnMaxReqLen, 1)
	if k.MaxTxnBytes > maxTxnBytes {
		b.warn("limits.txn_max_req_len", "it is lowered to 8 MiB, since a larger transaction would hold up news of health")
		k.MaxTxnBytes = maxTxnBytes
	}
	setAtLeast(b, "limits.kv_quota", &k.Quota, given.KVQuota, 0)
	setAtLeast(b, "session_ttl_min", &k.SessionTTLMin, b.keys.SessionTTLMin, 0)
}

func (k Keys) settings() []setting {
	return []setting{
		settingOf("limits.kv_max_value_size", k.MaxValueBytes),
		settingOf("limits.txn_max_req_len", k.MaxTxnBytes),
		settingOf("limits.kv_quota", k.Quota),
		textSetting("session_ttl_min", k.SessionTTLMin),
	}
}
