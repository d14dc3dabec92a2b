package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/urfave/cli/v3"
)

// printable makes text safe for one line of a terminal. Names, tags and errors
// come from whoever registered them, and could otherwise rewrite the screen.
// Its escapes are JSON's, so a line of JSON keeps its meaning.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// say prints one line on standard output.
func say(cmd *cli.Command, format string, args ...any) error {
	return printLines(cmd, []string{fmt.Sprintf(format, args...)})
}

// warn prints one line on standard error.
func warn(cmd *cli.Command, format string, args ...any) {
	line := strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "; ")
	_, _ = fmt.Fprintln(cmd.Root().ErrWriter, "muster:", printable(line)) // there is nowhere left to complain
}

func printLines(cmd *cli.Command, lines []string) error {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(printable(line) + "\n")
	}
	_, err := io.WriteString(cmd.Root().Writer, text.String())
	return err
}

// printTable prints rows with their columns aligned.
func printTable(cmd *cli.Command, rows [][]string) error {
	var cells, table strings.Builder
	for _, row := range rows {
		for _, cell := range row {
			cells.WriteString(printable(cell) + "\t")
		}
		cells.WriteString("\n")
	}
	aligner := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(aligner, cells.String()); err != nil {
		return err
	}
	if err := aligner.Flush(); err != nil {
		return err
	}
	var lines []string
	for line := range strings.Lines(table.String()) {
		lines = append(lines, strings.TrimRight(line, " \n"))
	}
	return printLines(cmd, lines)
}

func printJSON[T any](cmd *cli.Command, value T) error {
	text, err := json.MarshalIndent(value, "", "    ")
	if err != nil {
		return err
	}
	return printLines(cmd, strings.Split(string(text), "\n"))
}

// formatFlag chooses between output for people and JSON.
func formatFlag() cli.Flag {
	return &cli.StringFlag{Name: "format", Value: "pretty", Usage: "the output's `FORMAT`: pretty or json", Validator: func(format string) error {
		if format != "pretty" && format != "json" {
			return errors.New("use pretty or json")
		}
		return nil
	}}
}

func wantsJSON(cmd *cli.Command) bool { return cmd.String("format") == "json" }

// joinPairs writes a map as key=value, in the order of its keys.
func joinPairs(pairs map[string]string, separator string) string {
	var list []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		list = append(list, key+"="+pairs[key])
	}
	return strings.Join(list, separator)
}
