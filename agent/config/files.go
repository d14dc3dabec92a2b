package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-registry/muster/internal/document"
)

const maxFileSize = 16 << 20

// source is one document to merge: a file, a flag or an -hcl fragment.
type source struct {
	name string
	root *document.Node
}

type parser func([]byte) (*document.Node, error)

// parsers is keyed by format. JSON is valid in a file of HCL, as it is for Consul.
var parsers = map[string]parser{"json": document.ParseJSON, "hcl": document.Parse}

func parseSource(name string, data []byte, parse parser) (source, error) {
	root, err := parse(data)
	if err != nil {
		return source{}, inSource(name, "", err)
	}
	return source{name, root}, nil
}

// inSource puts a source's name before a fault in its document, or in the block of it that was decoded.
func inSource(name, block string, err error) error {
	fault, ok := errors.AsType[*document.Error](err)
	if !ok {
		return fmt.Errorf("%s: %w", name, err)
	}
	fault.Path = strings.Trim(block+"."+fault.Path, ".")
	return fmt.Errorf("%s: %s", Position{name, fault.Line}, fault.Detail())
}

// readPaths reads files, and the files directly in directories in the order of their names.
// An empty format leaves each file's to its extension.
func (b *builder) readPaths(paths []string, format string) ([]source, error) {
	if format != "" && parsers[format] == nil {
		return nil, fmt.Errorf("-config-format: %q is not json or hcl", format)
	}
	var sources []source
	for _, path := range paths {
		files, err := filesAt(path)
		if err != nil {
			return nil, fmt.Errorf("read configuration: %w", err)
		}
		for _, file := range files {
			parse := parsers[cmp.Or(format, strings.ToLower(strings.TrimPrefix(filepath.Ext(file), ".")))]
			if parse == nil {
				if file == path {
					return nil, fmt.Errorf("%s: the name does not end in .json or .hcl; rename it or give -config-format", file)
				}
				if !slices.Contains(certificateExtensions, strings.ToLower(filepath.Ext(file))) {
					b.warnAt(Position{File: file}, "skipped: the name does not end in .json or .hcl")
				}
				continue
			}
			data, err := readFile(file)
			if err != nil {
				return nil, fmt.Errorf("read configuration: %w", err)
			}
			if len(bytes.Trim(data, "\uFEFF \t\r\n")) == 0 {
				b.warnAt(Position{File: file}, "skipped: the file is empty")
				continue
			}
			s, err := parseSource(file, data, parse)
			if err != nil {
				return nil, err
			}
			// A file that is named twice, perhaps through its directory, counts where it was named last.
			sources = slices.DeleteFunc(sources, func(earlier source) bool { return filepath.Clean(earlier.name) == filepath.Clean(file) })
			sources = append(sources, s)
		}
	}
	return sources, nil
}

// certificateExtensions are those of files that belong beside the configuration, and that nobody takes for it.
var certificateExtensions = []string{".pem", ".crt", ".cer", ".key"}

// filesAt returns path if it is a file, and otherwise the files in it. It follows symbolic links.
func filesAt(path string) ([]string, error) {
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
		file := filepath.Join(path, entry.Name())
		// A broken link stays in the list, and is an error if its name says that it is configuration.
		if info, err := os.Stat(file); err != nil || info.Mode().IsRegular() {
			files = append(files, file)
		}
	}
	return files, nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(data) > maxFileSize {
		err = fmt.Errorf("%s is larger than %d MiB; split it into several files", path, maxFileSize>>20)
	}
	return data, errors.Join(err, file.Close())
}
