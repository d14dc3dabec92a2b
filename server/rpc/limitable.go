package rpc

import (
	"context"

	"google.golang.org/grpc/metadata"
)

// A server cannot tell a reader's question from one that keeps a watch or an alias check
// current. So it limits only those that their agent has marked.
const limitableHeader = "muster-limitable"

var limitableMetadata = metadata.Pairs(limitableHeader, "1")

type limitableKey struct{}

// Limitable marks the reads made with the returned context as ones that a server may refuse for their rate.
func Limitable(ctx context.Context) context.Context {
	return context.WithValue(ctx, limitableKey{}, true)
}

// IsLimitable reports whether ctx comes from Limitable.
func IsLimitable(ctx context.Context) bool { return ctx.Value(limitableKey{}) != nil }

// sendLimitable has a call carry its mark, if it has one, to the server.
func sendLimitable(ctx context.Context) context.Context {
	if !IsLimitable(ctx) {
		return ctx
	}
	return metadata.NewOutgoingContext(ctx, limitableMetadata)
}

func sentAsLimitable(ctx context.Context) bool {
	return len(metadata.ValueFromIncomingContext(ctx, limitableHeader)) > 0
}
