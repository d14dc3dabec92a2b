package document_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/muster-registry/muster/internal/document"
)

type report struct {
	Status, Output string
	Meta           map[string]string
	Checks         []struct{ ID, Output string }
}

const reportLimit = 200

var outputs = document.FreeText{Paths: [][]string{{"Output"}, {"Checks", "Output"}}, CutTo: 40}

func readReport(body io.Reader) (got report, err error) {
	data, err := outputs.Read(body, reportLimit)
	if err != nil {
		return got, err
	}
	err = document.DecodeJSON(data, &got)
	return got, err
}

func TestFreeTextIsMendedWhereverItStands(t *testing.T) {
	for sent, want := range map[string]string{
		`a \"b\" \\ \n \ud83d\ude00 {:`: "a \"b\" \\ \n 😀 {:",
		"gr\xf6\xdfe":                   "gr\uFFFD\uFFFDe",
		`half \ud83d!`:                  "half \uFFFD!",
		"\x1b[31mno\x00\r\n\t":          "\x1b[31mno\x00\r\n\t",
		`C:\Users \u12 \x1b \"`:         `C:\Users \u12 \x1b "`,
		strings.Repeat("x", 200):        strings.Repeat("x", 200),
		strings.Repeat("x", 1000):       strings.Repeat("x", 16) + "... [984 bytes dropped]",
		strings.Repeat("€", 1000):       "€€€€€... [2985 bytes dropped]",
	} {
		for _, form := range []string{`{"Status":"critical","Output":"%s"}`, `{"out_put" : "%s", "Status":"critical"}`} {
			got, err := readReport(strings.NewReader(fmt.Sprintf(form, sent)))
			if err != nil || got.Status != "critical" || got.Output != want {
				t.Errorf("%.40q: got %+v, %v; want %q", sent, got, err, want)
			}
		}
	}
}

func TestFreeTextsShareTheirRoom(t *testing.T) {
	check := `{"Output":"` + strings.Repeat("x", 190) + `","ID":"c"}`
	got, err := readReport(strings.NewReader(`{"Checks":[` + check + "," + check + "]}"))
	if err != nil || len(got.Checks) != 2 || len(got.Checks[0].Output) != 190 || got.Checks[1].Output != "... [190 bytes dropped]" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAllButFreeTextStaysStrict(t *testing.T) {
	for body, words := range map[string]string{
		"{\"Status\":\"\xff\"}":                          "not UTF-8",
		"{\"Meta\":{\"Output\":\"\xff\"}}":               "not UTF-8",
		"{\"Checks\":[{\"Output\":\"\",\"ID\":\"\n\"}]}": "invalid JSON",
		"{\"Output\":\"\",\"\xff\":1}":                   "not UTF-8",
		`{"Status":"critical","Output":"cut off`:         "ends inside a string",
		`}:"`:                                            "ends inside a string",
		`{"Status":"critical"`:                           "invalid JSON",
		`{"Status":"` + strings.Repeat("x", 200) + `"}`:  "too long",
		"{" + strings.Repeat(" ", 199) + "}":             "too long",
		strings.Repeat(`{"a":`, 33):                      "32 deep",
	} {
		if _, err := readReport(strings.NewReader(body)); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%.40q: got %v, want %q", body, err, words)
		}
	}
}

func TestFreeTextThatIsDroppedTakesNoMemory(t *testing.T) {
	const size = 8 << 20
	body := strings.NewReader(`{"Output":"` + strings.Repeat(`\"`, size/2) + `","Status":"critical"}`)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, err := readReport(body)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err != nil || got.Status != "critical" || used > size/8 {
		t.Errorf("got %+v, %v, with %d bytes allocated", got, err, used)
	}
}

func FuzzFreeText(f *testing.F) {
	f.Add("plain")
	f.Add("\xff\\\x00\\u" + strings.Repeat(`\\`, 150))
	f.Add(`","Status":"`)
	f.Fuzz(func(t *testing.T, text string) {
		body := `{"Output":"` + text + ` ","Status":"critical"}`
		got, err := readReport(strings.NewReader(body))
		if _, named := errors.AsType[*document.Error](err); err != nil && !named && !errors.Is(err, document.ErrTooLong) {
			t.Fatalf("got %v, an error of no known kind", err)
		}
		if strings.Contains(text, `"`) {
			return // it may end the string, and the rest is then not free text
		}
		if err != nil || got.Status != "critical" || !utf8.ValidString(got.Output) {
			t.Fatalf("got %+v, %v", got, err)
		}
		var want report
		if len(text) < reportLimit && json.Unmarshal([]byte(body), &want) == nil && got.Output != want.Output {
			t.Errorf("valid text became %q, want %q", got.Output, want.Output)
		}
	})
}
