// Package api is the Go client for Muster, and the JSON shapes of its HTTP API.
// It needs only the standard library.
//
// The agent encodes its answers from these types. They marshal as they are
// filled, so a nil slice or map becomes null; each field's comment says where
// the API gives [] or {} instead.
package api
