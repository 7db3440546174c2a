package keys_test

import (
	"bytes"
	"database/sql"
	"strings"
	"testing"
	"unsafe"
)

// wantOwned builds a key from a string over a buffer, as fasthttp does, and
// overwrites the buffer after Own.
func wantOwned[K comparable](t *testing.T, build func(string) K) {
	t.Helper()
	f, buf := newFormat[K](t), []byte("aa")
	key := build(unsafe.String(&buf[0], len(buf)))
	id, _ := f.ID(key)
	key, id = f.own(key, id)
	copy(buf, "bb")
	if want, _ := f.ID(build("aa")); key != build("aa") || id != want {
		t.Errorf("%T is %v with ID %v, want %v with %v", key, key, id, build("aa"), want)
	}
}

func TestAnOwnedKeyOutlivesTheCallersBuffer(t *testing.T) {
	wantOwned(t, func(s string) string { return s })
	wantOwned(t, func(s string) secret { return secret(s) })
	wantOwned(t, func(s string) struct{ s string } { return struct{ s string }{s} })
	wantOwned(t, func(s string) two[[2]string, sql.NullString] {
		return pairOf([2]string{s, s[1:]}, sql.NullString{String: s})
	})
	wantOwned(t, func(s string) joined { return joined{A: s, B: s} })
	wantOwned(t, func(s string) tenantTime { return tenantTime{s, noon} })
	wantOwned(t, func(s string) anything { return anything{Value: s} })
	wantOwned(t, func(s string) anything { return anything{Value: pairOf(any(s), any(nil))} })
}

func TestAnIDOutlivesTheBufferOfMarshalText(t *testing.T) {
	f := newFormat[reusing](t)
	id, _ := f.ID(11)
	if _, _ = f.ID(22); id.Data != "11" || !bytes.Equal(reused, []byte("22")) {
		t.Errorf(`text is %q, want "11"`, id.Data)
	}
}

func TestAnEmptyStringPinsNothing(t *testing.T) {
	f, large := newFormat[string](t), strings.Repeat("k", 1000)
	id, _ := f.ID(large[:0])
	if key, id := f.own(large[:0], id); unsafe.StringData(key) == unsafe.StringData(large) || unsafe.StringData(id.Data) == unsafe.StringData(large) {
		t.Error("the owned key points into the string that it was cut from")
	}
}
