package keys

import (
	"encoding"
	"encoding/hex"
	"reflect"
	"strconv"
	"strings"
	"unsafe"
)

var unescaper = strings.NewReplacer("%25", "%", "%3A", string(separator))

// Key returns a key that has the given text, or nil if it finds none.
func (f *Format) Key(text string) any {
	key, _ := f.keyAndID(text)
	return key
}

func (f *Format) keyAndID(text string) (any, ID) {
	key, pieces := reflect.New(f.plan.typ), []string{text}
	if f.plan.escapes {
		pieces = strings.Split(text, string(separator))
	}
	for _, whole := range f.plan.parts {
		parts := []part{whole}
		if whole.kind == kindNullable && len(pieces) > 0 {
			if pieces[0] == nullText {
				pieces = pieces[1:]
				continue
			}
			var isNull bool
			pieces[0], isNull = strings.CutPrefix(pieces[0], nullText+"=")
			*(*bool)(unsafe.Add(key.UnsafePointer(), whole.validOffset)), parts = !isNull, whole.payload
		}
		if len(pieces) < len(parts) {
			return nil, ID{}
		}
		for i, part := range parts {
			if f.plan.escapes {
				pieces[i] = unescaper.Replace(pieces[i])
			}
			part.parse(key.UnsafePointer(), pieces[i])
		}
		pieces = pieces[len(parts):]
	}
	id, ok := try(func() (ID, error) { return f.ID(key.Interface()) })
	if !ok || f.Text(id) != text {
		return nil, ID{}
	}
	return key.Interface(), id
}

// parse sets this part of the key as well as it can. Key checks the result.
func (p *part) parse(key unsafe.Pointer, text string) {
	switch v := p.in(key); p.kind {
	case kindString:
		v.SetString(text)
	case kindSigned:
		n, _ := strconv.ParseInt(text, 10, 64)
		v.SetInt(n)
	case kindUnsigned:
		n, _ := strconv.ParseUint(text, 10, 64)
		v.SetUint(n)
	case kindBool:
		v.SetBool(text == "1")
	case kindUUID, kindHex:
		b, _ := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
		copy(v.Bytes(), b)
	case kindMarshaler:
		tryUnmarshal(v, text)
	default:
		tryUnmarshal(reflect.NewAt(standardType(p.typ), v.Addr().UnsafePointer()).Elem(), text)
	}
}

// try calls the user's methods on data that their author may never have expected.
func try[T any](call func() (T, error)) (result T, ok bool) {
	defer func() { _ = recover() }()
	result, err := call()
	return result, err == nil
}

// tryMarshal returns the text of v, which is addressable.
func tryMarshal(v reflect.Value) (string, bool) {
	text, ok := try(v.Addr().Interface().(encoding.TextMarshaler).MarshalText)
	return string(text), ok
}

func tryUnmarshal(v reflect.Value, text string) bool {
	_, ok := try(func() (bool, error) {
		return true, v.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(text))
	})
	return ok
}
