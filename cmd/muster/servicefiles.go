package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/document"
)

// readServiceFiles returns the services in the files and directories that cmd
// names. It reads them all first, so that a bad file changes nothing.
func readServiceFiles(cmd *cli.Command) ([]api.ServiceRegistration, error) {
	var services []api.ServiceRegistration
	for _, argument := range cmd.Args().Slice() {
		paths, err := definitionFiles(argument)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			found, others, err := parseServiceFile(data)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			for _, other := range others {
				warn(cmd, "%s: line %d: %q is ignored; this command reads only service and services", path, other.Line, other.Key)
			}
			services = append(services, found...)
		}
	}
	if len(services) == 0 {
		return nil, errors.New(`the files define no service; wrap each definition in a "service" block`)
	}
	return services, nil
}

// definitionFiles returns path itself, or the JSON and HCL files in it if it is a directory.
func definitionFiles(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		if ext := filepath.Ext(entry.Name()); !entry.IsDir() && (ext == ".json" || ext == ".hcl") {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files, nil
}

// parseServiceFile returns a document's services, and its other top-level members.
func parseServiceFile(data []byte) (services []api.ServiceRegistration, others []document.Node, err error) {
	root, err := document.Parse(data)
	if err != nil {
		return nil, nil, err
	}
	for _, member := range root.Children {
		if key := document.FoldKey(member.Key); key != "service" && key != "services" {
			others = append(others, member)
			continue
		}
		var block struct{ Service, Services []api.ServiceRegistration }
		alone := document.Node{Kind: document.Object, Children: []document.Node{member}}
		if err := alone.Decode(&block); err != nil {
			return nil, nil, err
		}
		for _, service := range append(block.Service, block.Services...) {
			if service.Name == "" && service.ID == "" {
				return nil, nil, fmt.Errorf("line %d: a service has no name", member.Line)
			}
			services = append(services, service)
		}
	}
	return services, others, nil
}
