package envelope

import (
	"bytes"
	"errors"
	"testing"

	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func TestOnlyWhatWasSealedOpens(t *testing.T) {
	key, got := []byte("key"), &wrapperspb.StringValue{}
	sealed, err := Format(2).Seal(key, wrapperspb.String("value"))
	if err = errors.Join(err, Format(3).Open(key, sealed, got)); err != nil || got.Value != "value" {
		t.Fatalf("got %v, %v", got, err)
	}
	if err := Format(1).Open(key, sealed, got); !errors.Is(err, ErrNewer) {
		t.Errorf("an older reader got %v", err)
	}
	if err := Format(2).Open([]byte("other"), sealed, got); !errors.Is(err, ErrDamaged) {
		t.Errorf("under another key: %v", err)
	}
	for bit := range 8 * len(sealed) {
		flipped := bytes.Clone(sealed)
		flipped[bit/8] ^= 1 << (bit % 8)
		for _, damaged := range [][]byte{flipped, sealed[:bit/8]} {
			if err := Format(2).Open(key, damaged, got); !errors.Is(err, ErrDamaged) {
				t.Errorf("%x: %v", damaged, err)
			}
		}
	}
}

func TestUnknownFieldIsFoundAtAnyDepth(t *testing.T) {
	inner, got := structpb.NewStringValue("known"), &structpb.ListValue{}
	inner.ProtoReflect().SetUnknown([]byte{15 << 3, 1})
	sealed, err := Format(1).Seal(nil, &structpb.ListValue{Values: []*structpb.Value{inner}})
	if err != nil {
		t.Fatal(err)
	}
	if err := Format(1).Open(nil, sealed, got); !errors.Is(err, ErrNewer) || got.Values[0].GetStringValue() != "known" {
		t.Errorf("got %v, %v", got, err)
	}
}
