package keys

import (
	"reflect"
	"strings"
	"unsafe"
)

// Whatever outlives a call must not use the caller's strings: they may lie over a buffer
// that is used again, or be small parts of large ones.

// Own returns an equal ID whose text shares no memory with the caller's key.
func (f *Format) Own(id ID) ID {
	if f.form == formString {
		id.Data = strings.Clone(id.Data)
	}
	return id
}

// Clone returns an equal key whose strings share no memory with the caller's. What a pointer
// in the key points to is not copied, since the copy would not be equal to the key.
func (f *Format) Clone(key any) any {
	clone := reflect.New(f.plan.typ)
	clone.Elem().Set(reflect.ValueOf(key).Elem())
	f.plan.references.own(clone.UnsafePointer())
	return clone.Interface()
}

// references says where a type holds memory that may be the caller's.
type references struct {
	strings    []uintptr // Offsets.
	interfaces []part
}

func referencesOf(t reflect.Type) references {
	var refs references
	refs.add(t, 0)
	return refs
}

func (r *references) add(t reflect.Type, offset uintptr) {
	switch k := t.Kind(); {
	case k == reflect.String:
		r.strings = append(r.strings, offset)
	case k == reflect.Interface:
		r.interfaces = append(r.interfaces, part{typ: t, offset: offset})
	case k == reflect.Struct, k == reflect.Array && !isByteArray(t):
		for _, m := range membersOf(t) {
			r.add(m.typ, offset+m.offset)
		}
	}
}

// own replaces the strings and the interfaces of the value at p with copies. The strings share one allocation.
func (r *references) own(p unsafe.Pointer) {
	size := 0
	for _, offset := range r.strings {
		size += len(*(*string)(unsafe.Add(p, offset)))
	}
	var all strings.Builder
	all.Grow(size)
	for _, offset := range r.strings {
		s, start := (*string)(unsafe.Add(p, offset)), all.Len()
		all.WriteString(*s)
		*s = all.String()[start:] // An empty string is replaced too: it can pin a large one.
	}
	for _, part := range r.interfaces {
		if field := part.in(p); !field.IsNil() {
			held := copyOf(field.Elem())
			inner := referencesOf(held.Type())
			inner.own(held.Addr().UnsafePointer())
			field.Set(held)
		}
	}
}
