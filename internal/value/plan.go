package value

import (
	"context"
	"math/big"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"
	"unique"
	"unsafe"
)

// kind is how a plan treats its type. The numbers are part of every shape, so they must not change.
type kind uint8

const (
	kindBlank kind = iota // Not data.
	kindBool
	kindInt
	kindUint
	kindWord // big.Word, whose meaning depends on its size.
	kindFloat32
	kindFloat64
	kindString
	kindTime
	kindZone   // *time.Location
	kindAddr   // netip.Addr
	kindHandle // unique.Handle[string]
	kindArray
	kindStruct
	kindPointer
	kindSlice
	kindMap
	kindInterface
	kindOpaque // One word that refers to something which is not ours to read.
)

// Plan is a compiled type. It is safe for concurrent use.
type Plan struct {
	kind kind
	typ  reflect.Type
	size uintptr
	key  *Plan // Of a map.
	elem *Plan // Of an array, a pointer, a slice or a map.
	len  int   // Of an array.

	fields  []field // Of a struct, without the blank ones.
	steps   []step  // The parts of a struct, with those of the structs in it. Any other type is its own single step.
	copies  []step  // The steps that an assignment does not copy properly.
	anchors []step  // See anchorsIn.

	minBytes int  // The length of the shortest encoding.
	refers   bool // It may refer to memory of its own.
	document bool // Its underlying type is map[string]any.
	message  bool // It is a protobuf message.
	leftOut  bool // It is a field tagged `cache:"-"`.

	typeWord    unsafe.Pointer // The first word of an any that holds the type.
	pointerWord unsafe.Pointer // The same for a pointer to the type.
	direct      bool           // An interface holds the value itself, and not a pointer to it.
	hasIdentity bool           // Programs rely on == for it in an interface, as with io.EOF and the keys in a context.
	plain       func() bool    // Whether it has no opaque part.
	spares      sync.Pool      // Variables of the type, which are zero.
}

type field struct {
	reflect.StructField
	plan *Plan
}

type step struct {
	plan   *Plan
	offset uintptr
	path   string // Such as ".ShipTo.City".
}

// planKey has top set for the value itself, or the elements of a list or a map that is the value.
// Those are the caller's even if they hold a lock.
type planKey struct {
	typ reflect.Type
	top bool
}

var (
	plans     sync.Map // From planKey to a complete *Plan.
	tops      sync.Map // From reflect.Type to the result of PlanOf.
	compiling sync.Mutex
)

// PlanOf returns the plan for values of type t.
func PlanOf(t reflect.Type) *Plan {
	p, ok := tops.Load(t)
	if !ok {
		p = planFor(planKey{t, leadsToLockedData(t)})
		tops.Store(t, p)
	}
	return p.(*Plan)
}

// PlanOfPart returns the plan for a t that is part of something else, so that what it points to
// is not read if that holds a lock.
func PlanOfPart(t reflect.Type) *Plan { return planFor(planKey{typ: t}) }

func planFor(key planKey) *Plan {
	if p, ok := plans.Load(key); ok {
		return p.(*Plan)
	}
	compiling.Lock()
	defer compiling.Unlock()
	c := compiler{made: map[planKey]*Plan{}}
	p := c.compile(key)
	for i := 0; i < len(c.later); i++ { //nolint:intrange // The list grows.
		c.later[i]()
	}
	for _, made := range c.made {
		made.anchors = anchorsIn(made, 0)
	}
	for _, made := range c.made {
		slices.SortStableFunc(made.copies, anchorsFirst)
	}
	for key, made := range c.made {
		plans.Store(key, made)
	}
	return p
}

// compiler compiles what a type contains at once, and what it refers to later. No type
// contains itself, so a struct is always built from plans whose steps are complete.
type compiler struct {
	made  map[planKey]*Plan
	later []func()
}

func (c *compiler) compile(key planKey) *Plan {
	if p, ok := plans.Load(key); ok {
		return p.(*Plan)
	}
	if p, ok := c.made[key]; ok {
		return p
	}
	t := key.typ
	p := newPlan(t, kindOf(t, key.top))
	c.made[key] = p
	switch {
	case p.kind == kindStruct:
		c.compileFields(p)
	case p.kind == kindArray:
		if t.Kind() == reflect.Array {
			p.len, p.elem = t.Len(), c.compile(planKey{t.Elem(), key.top})
		} else { // A complex number is two floats.
			p.len, p.elem = 2, c.compile(planKey{typ: reflect.TypeOf(halves[t.Kind()])})
		}
		p.minBytes, p.refers = p.len*p.elem.minBytes, p.len > 0 && p.elem.refers
		if p.len > 0 && p.elem.NeedsCopy() {
			p.copies = p.steps
		}
	case t.Kind() == reflect.Pointer, p.kind == kindSlice, p.kind == kindMap:
		c.later = append(c.later, func() {
			p.elem = c.compile(planKey{t.Elem(), key.top && t.Elem().Kind() != reflect.Struct})
			if p.kind == kindMap {
				p.key = c.compile(planKey{typ: t.Key()})
			}
		})
	}
	return p
}

var halves = map[reflect.Kind]any{reflect.Complex64: float32(0), reflect.Complex128: float64(0)}

func newPlan(t reflect.Type, k kind) *Plan {
	p := &Plan{kind: k, typ: t, size: t.Size(), minBytes: 1}
	p.steps = []step{{plan: p}}
	p.hasIdentity = t.Implements(reflect.TypeFor[error]()) || t.Implements(reflect.TypeFor[context.Context]())
	p.plain = sync.OnceValue(func() bool { return !p.reaches(isOpaque, map[*Plan]bool{}) })
	p.pointerWord = wordsOf(reflect.Zero(reflect.PointerTo(t)).Interface()).typ
	p.typeWord = wordsOf(t).data // A reflect.Type holds that very pointer.
	p.direct = k != kindInterface && p.size <= unsafe.Sizeof(uintptr(0)) && wordsOf(reflect.Zero(t).Interface()).data == nil
	p.document = k == kindMap && t.ConvertibleTo(reflect.TypeFor[document]())
	switch k {
	case kindBlank:
		p.minBytes, p.copies = 0, p.steps
	case kindString, kindTime, kindZone, kindOpaque:
		p.refers = true
	case kindPointer, kindSlice, kindMap, kindInterface:
		p.refers, p.copies = true, p.steps
	default:
	}
	return p
}

func (c *compiler) compileFields(p *Plan) {
	p.steps, p.minBytes = nil, 0
	p.message = isMessage(p.typ)
	for f := range p.typ.Fields() {
		if f.Name == "_" {
			continue
		}
		var part *Plan
		if IsData(p.typ, f) {
			part = c.compile(planKey{typ: f.Type})
			p.fields = append(p.fields, field{f, part})
		} else {
			part = newPlan(f.Type, kindBlank)
			part.leftOut = isLeftOut(f)
		}
		for _, s := range part.steps {
			s = step{s.plan, f.Offset + s.offset, "." + f.Name + s.path}
			p.steps = append(p.steps, s)
			if s.plan.NeedsCopy() {
				p.copies = append(p.copies, s)
			}
		}
		p.minBytes += part.minBytes
		p.refers = p.refers || part.refers
	}
}

// IsData reports whether a field of the struct type owner is part of its value.
func IsData(owner reflect.Type, f reflect.StructField) bool {
	sizeCache := f.Name == "XXX_sizecache" || (f.Name == "sizeCache" && isMessage(owner))
	return f.Name != "_" && !isLeftOut(f) && !sizeCache && kindOf(f.Type, true) != kindBlank
}

func isLeftOut(f reflect.StructField) bool { return f.Tag.Get("cache") == "-" }

func kindOf(t reflect.Type, top bool) kind {
	switch k := t.Kind(); {
	case t == reflect.TypeFor[big.Word]():
		return kindWord
	case t == reflect.TypeFor[*time.Location]():
		return kindZone
	case k == reflect.Struct:
		return kindOfStruct(t)
	case k == reflect.Pointer && (holds(t.Elem(), isRuntimes) || (!top && holds(t.Elem(), isLock))):
		return kindOpaque
	case reflect.Int <= k && k <= reflect.Int64:
		return kindInt
	case reflect.Uint <= k && k <= reflect.Uintptr:
		return kindUint
	default:
		return kinds[k]
	}
}

var kinds = map[reflect.Kind]kind{
	reflect.Bool: kindBool, reflect.Float32: kindFloat32, reflect.Float64: kindFloat64, reflect.String: kindString,
	reflect.Array: kindArray, reflect.Complex64: kindArray, reflect.Complex128: kindArray,
	reflect.Pointer: kindPointer, reflect.Slice: kindSlice, reflect.Map: kindMap, reflect.Interface: kindInterface,
	reflect.Func: kindOpaque, reflect.Chan: kindOpaque, reflect.UnsafePointer: kindOpaque,
}

// kindOfStruct asks for convertibility, which also finds types such as "type day time.Time".
func kindOfStruct(t reflect.Type) kind {
	switch {
	case t.ConvertibleTo(reflect.TypeFor[time.Time]()):
		return kindTime
	case t.ConvertibleTo(reflect.TypeFor[netip.Addr]()):
		return kindAddr
	case t.ConvertibleTo(reflect.TypeFor[unique.Handle[string]]()):
		return kindHandle
	case t.NumField() == 1 && t.Field(0).PkgPath == "unique": // Only generic code can make a handle for another type.
		return kindOpaque
	case isMessageState(t), slices.ContainsFunc(lockTypes, t.ConvertibleTo):
		return kindBlank
	}
	return kindStruct
}

var lockTypes = []reflect.Type{
	reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](), reflect.TypeFor[sync.WaitGroup](), reflect.TypeFor[sync.Pool](),
}

func isMessageState(t reflect.Type) bool {
	return t.Name() == "MessageState" && t.PkgPath() == "google.golang.org/protobuf/internal/impl"
}

func isMessage(t reflect.Type) bool { return t.NumField() > 0 && isMessageState(t.Field(0).Type) }

// isLock goes by the rule of go vet, which takes in the types of sync/atomic through their noCopy field.
// But an account or a door may have Lock and Unlock too, so a struct with data of its own is a
// lock only if its methods may lead to one.
func isLock(t reflect.Type) bool {
	locker := reflect.TypeFor[sync.Locker]()
	if !reflect.PointerTo(t).Implements(locker) {
		return false
	}
	if t.Kind() != reflect.Struct {
		return true
	}
	hasData := t.NumField() > 1
	for f := range t.Fields() {
		if k := f.Type.Kind(); k == reflect.Chan || (k == reflect.Pointer && holds(f.Type.Elem(), isOfSync)) ||
			(k == reflect.Interface && f.Type.Implements(locker)) {
			return true
		}
		hasData = hasData || f.IsExported()
	}
	return !hasData
}

func isOfSync(t reflect.Type) bool { return t.PkgPath() == "sync" }

// isRuntimes reports whether the runtime knows a t by its address, so that a copy would crash it.
func isRuntimes(t reflect.Type) bool {
	return t.PkgPath() == "internal/abi" || t.PkgPath() == "runtime" || (t.PkgPath() == "time" && holds(t, isChan))
}

func isChan(t reflect.Type) bool { return t.Kind() == reflect.Chan }

// holds reports whether t, or a type in its own memory, is what is sought.
func holds(t reflect.Type, sought func(reflect.Type) bool) bool {
	switch {
	case sought(t):
		return true
	case t.Kind() == reflect.Array:
		return t.Len() > 0 && holds(t.Elem(), sought)
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			if !isLeftOut(f) && holds(f.Type, sought) {
				return true
			}
		}
	}
	return false
}

// leadsToLockedData reports whether t is a pointer to a struct with a lock, or a collection of
// those. A struct that also has a channel, as sql.DB does, is running machinery and not data.
func leadsToLockedData(t reflect.Type) bool {
	seen := map[reflect.Type]bool{}
	for !seen[t] && slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map}, t.Kind()) {
		seen[t] = true
		t = t.Elem()
	}
	return len(seen) > 0 && holds(t, isLock) && !holds(t, isChan)
}

// owns reports whether a copy of the interface p has a copy of its content. An any is a place for
// data. Behind methods, a type with a function or a channel is taken for a driver or a client.
func (p *Plan) owns(content *Plan) bool {
	return content != nil && !content.hasIdentity && (p.typ.NumMethod() == 0 || content.plain())
}

func isOpaque(p *Plan) bool { return p.kind == kindOpaque }

// reaches reports whether some part of the type is what is sought. It cannot see into interfaces.
func (p *Plan) reaches(sought func(*Plan) bool, seen map[*Plan]bool) bool {
	if p == nil || seen[p] {
		return false
	}
	seen[p] = true
	return sought(p) || p.key.reaches(sought, seen) || p.elem.reaches(sought, seen) ||
		slices.ContainsFunc(p.steps, func(s step) bool { return s.plan.reaches(sought, seen) })
}

// LeavesOut reports whether the type has a field tagged `cache:"-"`, at any depth.
func (p *Plan) LeavesOut() bool {
	return p.reaches(func(part *Plan) bool { return part.leftOut }, map[*Plan]bool{})
}

// NeedsCopy reports whether Copy does more than an assignment.
func (p *Plan) NeedsCopy() bool { return len(p.copies) > 0 }

// tracks reports whether a pointer, slice or map with n elements is remembered, so that it is
// handled once however many parts of a value refer to it. The others are small and lead
// nowhere, so repeating them costs less than remembering them.
func (p *Plan) tracks(n int) bool {
	const longSlice = 256
	switch {
	case n == 0:
		return false
	case p.kind == kindSlice:
		return n >= longSlice || p.elem.NeedsCopy()
	case p.kind == kindPointer:
		return p.elem.NeedsCopy() || (p.elem.size > 0 && (p.elem.kind == kindStruct || p.elem.kind == kindArray))
	}
	return true
}
