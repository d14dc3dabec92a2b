package document

import (
	"encoding"
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
)

func (d *decoder) scalar(n *Node, into reflect.Value) error {
	switch {
	case into.Kind() == reflect.String:
		if n.Kind != String {
			return d.mismatch(n, "a string")
		}
		into.SetString(strings.Clone(n.Text)) // or a short name would keep its whole document in memory
	case into.Kind() == reflect.Bool:
		if n.Kind != Bool {
			return d.mismatch(n, "true or false")
		}
		into.SetBool(n.Text == "true")
	case !into.CanInt() && !into.CanUint() && !into.CanFloat():
		return d.fail(n, "cannot be read into %s", into.Type())
	case n.Kind != Number:
		return d.mismatch(n, "a number")
	default:
		return d.number(n, into)
	}
	return nil
}

func (d *decoder) number(n *Node, into reflect.Value) error {
	switch bits := into.Type().Bits(); {
	case into.CanInt():
		value, err := strconv.ParseInt(plainIfWhole(n.Text), 10, bits)
		if errors.Is(err, strconv.ErrRange) {
			return d.fail(n, "the number is out of range")
		} else if err != nil {
			return d.fail(n, "expected a whole number")
		}
		into.SetInt(value)
	case into.CanUint():
		value, err := strconv.ParseUint(plainIfWhole(n.Text), 10, bits)
		if err != nil {
			return d.fail(n, "expected a whole number from 0 to %d", uint64(math.MaxUint64)>>(64-bits))
		}
		into.SetUint(value)
	default:
		value, err := strconv.ParseFloat(n.Text, bits)
		if err != nil {
			return d.fail(n, "the number is out of range")
		}
		into.SetFloat(value)
	}
	return nil
}

// plainIfWhole writes 8080.0 and 8.08e3 as 8080. Programs that hold every number as a float write such forms.
func plainIfWhole(number string) string {
	if !strings.ContainsAny(number, ".eE") {
		return number
	}
	value, err := strconv.ParseFloat(number, 64)
	if err != nil || value != math.Trunc(value) {
		return number
	}
	return strconv.FormatFloat(value, 'f', 0, 64)
}

func (d *decoder) duration(n *Node, into reflect.Value) error {
	value, err := time.ParseDuration(n.Text)
	if n.Kind != String || err != nil {
		return d.fail(n, `expected a duration with its unit, such as "500ms", "30s" or "1h30m"`)
	}
	into.SetInt(int64(value))
	return nil
}

func (d *decoder) custom(n *Node, into reflect.Value) error {
	target := into.Addr().Interface()
	_, readsJSON := target.(json.Unmarshaler)
	text, readsText := target.(encoding.TextUnmarshaler)
	var err error
	switch {
	case readsText && n.Kind == String:
		err = text.UnmarshalText([]byte(n.Text))
	case readsJSON && n.Kind == Number:
		err = json.Unmarshal([]byte(plainIfWhole(n.Text)), target)
	case readsJSON || !readsText:
		var encoded []byte
		if encoded, err = n.MarshalJSON(); err == nil {
			err = json.Unmarshal(encoded, target)
		}
	default:
		return d.mismatch(n, "a string")
	}
	if err != nil {
		return d.fail(n, "%s", shorten(err.Error(), 200))
	}
	return nil
}
