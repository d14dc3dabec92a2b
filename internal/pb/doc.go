// Package pb holds the protobuf shapes of everything that Muster stores or sends between nodes.
// Run scripts/generate after changing a .proto file.
package pb
