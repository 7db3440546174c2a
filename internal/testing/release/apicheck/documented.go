package main

import (
	"go/types"
	"path"
	"regexp"
	"strings"
)

var (
	code     = regexp.MustCompile("(?s)```.*?```|`[^`]+`")
	bareName = regexp.MustCompile(`(?:^|[^.\w])([A-Z]\w*)`)
	fullName = regexp.MustCompile(`\b[a-z]\w*\.[A-Z]\w*`)

	// apidiff's subjects look like ./l2.Config.Prefix and ./tiered.(*Cache[K, V]).Get.
	subject    = regexp.MustCompile(`^\./([^.]+)\.(\w+)(\.\w+)?`)
	decoration = regexp.MustCompile(`\[[^\]]*\]|[(*)]`)
)

// api is the documented part of a module. It has:
//
//   - each name that the manual shows with its package, such as l2.New;
//   - each name that it shows as code without a package, if that is a variable, or if no
//     other package exports the name and no struct has a field of that name;
//   - the exported fields and methods of its types, and the constants of those types;
//   - the types that any of these mention.
//
// A method that takes or returns an internal type is left out, since no user can call it.
type api struct {
	module   string
	names    map[string]bool // Such as "example.com/m/l2.Store".
	packages map[string]bool
	plumbing map[string]bool // The methods that are left out, such as "example.com/m/l2.Store.Attach".
}

func documentedAPI(module string, packages []*types.Package, manual string) *api {
	shown := map[string]bool{}
	for _, name := range fullName.FindAllString(manual, -1) {
		shown[name] = true
	}
	for _, m := range bareName.FindAllStringSubmatch(strings.Join(code.FindAllString(manual, -1), " "), -1) {
		shown[m[1]] = true
	}
	var exported []types.Object
	meanings := map[string]int{}
	for _, pkg := range packages {
		for _, name := range pkg.Scope().Names() {
			obj := pkg.Scope().Lookup(name)
			if !obj.Exported() {
				continue
			}
			exported = append(exported, obj)
			meanings[name]++
			if s, ok := obj.Type().Underlying().(*types.Struct); ok {
				for field := range s.Fields() {
					meanings[field.Name()]++
				}
			}
		}
	}

	a := &api{module: module, names: map[string]bool{}, packages: map[string]bool{}, plumbing: map[string]bool{}}
	for _, obj := range exported {
		name := obj.Name()
		_, isVariable := obj.(*types.Var)
		if shown[obj.Pkg().Name()+"."+name] || shown[name] && (isVariable || meanings[name] == 1) {
			a.add(obj)
		}
	}
	return a
}

func idOf(obj types.Object) string { return obj.Pkg().Path() + "." + obj.Name() }

func (a *api) owns(obj types.Object) bool {
	return obj.Pkg() != nil && strings.HasPrefix(obj.Pkg().Path()+"/", a.module+"/")
}

func (a *api) add(obj types.Object) {
	if !a.owns(obj) || a.names[idOf(obj)] {
		return
	}
	a.names[idOf(obj)], a.packages[obj.Pkg().Path()] = true, true
	eachTypeName(obj.Type(), a.add)
	if _, isType := obj.(*types.TypeName); !isType {
		return
	}
	eachTypeName(types.Unalias(obj.Type()), a.add)
	eachTypeName(obj.Type().Underlying(), a.add)
	for method := range types.NewMethodSet(types.NewPointer(obj.Type())).Methods() {
		switch m := method.Obj(); {
		case !m.Exported():
		case a.mentionsInternalType(m.Type()):
			a.plumbing[idOf(obj)+"."+m.Name()] = true
		default:
			eachTypeName(m.Type(), a.add)
		}
	}
	scope := obj.Pkg().Scope()
	for _, name := range scope.Names() {
		if c, ok := scope.Lookup(name).(*types.Const); ok && c.Exported() && types.Identical(c.Type(), obj.Type()) {
			a.add(c)
		}
	}
}

func (a *api) mentionsInternalType(t types.Type) (found bool) {
	eachTypeName(t, func(obj types.Object) { found = found || a.owns(obj) && isInternal(obj.Pkg().Path()) })
	return found
}

// eachTypeName visits the names that a user meets in t. It does not look inside them.
func eachTypeName(t types.Type, visit func(types.Object)) {
	switch t := t.(type) {
	case interface {
		Obj() *types.TypeName
		TypeArgs() *types.TypeList
	}: // A defined type or an alias.
		visit(t.Obj())
		for arg := range t.TypeArgs().Types() {
			eachTypeName(arg, visit)
		}
	case *types.Map:
		eachTypeName(t.Key(), visit)
		eachTypeName(t.Elem(), visit)
	case interface{ Elem() types.Type }:
		eachTypeName(t.Elem(), visit)
	case *types.Signature:
		eachTypeName(t.Params(), visit)
		eachTypeName(t.Results(), visit)
	case *types.Tuple:
		for v := range t.Variables() {
			eachTypeName(v.Type(), visit)
		}
	case *types.Struct:
		for field := range t.Fields() {
			if field.Exported() || field.Embedded() {
				eachTypeName(field.Type(), visit)
			}
		}
	case *types.Interface:
		for method := range t.Methods() {
			if method.Exported() {
				eachTypeName(method.Type(), visit)
			}
		}
	}
}

// affectedBy returns the name that a line of apidiff is about, and whether it is part of a.
// A line that it cannot read counts as a break.
func (a *api) affectedBy(change string) (name string, matters bool) {
	about, _, _ := strings.Cut(change, ": ")
	if pkg, ok := strings.CutPrefix(about, "package "); ok {
		return strings.TrimPrefix(pkg, a.module+"/"), a.packages[pkg]
	}
	m := subject.FindStringSubmatch(decoration.ReplaceAllString(about, ""))
	if m == nil {
		return about, change != ""
	}
	id, member := a.module+"/"+m[1]+"."+m[2], m[3]
	return path.Base(id) + member, a.names[id] && !a.plumbing[id+member]
}
