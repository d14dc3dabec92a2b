//go:build !unix

package openfiles

func processLimit() int { return Unlimited }
