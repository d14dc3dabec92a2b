package api

import (
	"encoding/json"
	"fmt"
	"time"
)

// Duration is a time.Duration that is written as text, such as "10s", and read
// from text or from a number of nanoseconds. A number under a second must make
// whole milliseconds: whoever writes 60 or 30000 means another unit.
type Duration time.Duration

// String formats d as time.Duration does.
func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. Empty text is zero.
func (d *Duration) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*d = 0
		return nil
	}
	parsed, err := time.ParseDuration(string(text))
	if err != nil {
		return fmt.Errorf("invalid duration %.40q; give a number and a unit, such as \"10s\"", text)
	}
	*d = Duration(parsed)
	return nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (d *Duration) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) == nil {
		return d.UnmarshalText([]byte(text))
	}
	if json.Unmarshal(data, (*int64)(d)) != nil {
		return fmt.Errorf("%.40q is not a duration; give text such as \"10s\", or whole nanoseconds", data)
	}
	if read := time.Duration(*d); read > 0 && read < time.Second && read%time.Millisecond != 0 {
		return fmt.Errorf("%d has no unit, and would mean %v; give text such as \"%[1]ds\" or \"%[1]dms\"", int64(read), read)
	}
	return nil
}
