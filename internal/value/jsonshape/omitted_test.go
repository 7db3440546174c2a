package jsonshape_test

import (
	"bytes"
	"testing"
)

// read returns what a reader of type R makes of v, which was stored with its list.
func read[R, W any](t *testing.T, v W) string {
	t.Helper()
	return verdict(shape[R](), shape[W]().AppendOmitted(encode(t, v)), true)
}

type (
	oldUser struct {
		ID   int
		Note string `json:",omitempty"`
	}
	newUser struct {
		ID      int
		Note    string `json:",omitempty"`
		Blocked bool   `json:",omitempty"`
	}
	optionally[T any] struct {
		User T `json:",omitzero"`
	}
	two[A, B any] struct {
		First  A
		Second B
	}
)

func TestOlderReaderKeepsTheEntryThatANewerOneStored(t *testing.T) {
	for name, test := range map[string]struct{ newReadsOld, want, oldReadsNew string }{
		"a struct":      {read[newUser](t, oldUser{}), "Blocked", read[oldUser](t, newUser{})},
		"a list":        {read[[]newUser](t, []oldUser{{}, {}}), "[].Blocked", read[[]oldUser](t, []newUser{{Note: "x"}, {}})},
		"an empty list": {read[[]newUser](t, []oldUser{}), "[].Blocked", read[[]oldUser](t, []newUser{})},
		"a nil pointer": {read[*newUser, *oldUser](t, nil), "Blocked", read[*oldUser, *newUser](t, nil)},
		"a zero struct": {read[optionally[newUser]](t, optionally[oldUser]{}), "User", read[optionally[oldUser]](t, optionally[newUser]{})},
		"a MarshalJSON": {read[wrapped[newUser]](t, wrapped[oldUser]{}), "Inner.Blocked", read[wrapped[oldUser]](t, wrapped[newUser]{})},
		"one of two uses": {
			read[two[newUser, newUser]](t, two[newUser, oldUser]{}), "Second.Blocked", read[two[newUser, oldUser]](t, two[newUser, newUser]{}),
		},
	} {
		if test.newReadsOld != test.want || test.oldReadsNew != hit {
			t.Errorf("%s: the newer reader gets %q and the older %q, want %q and a hit", name, test.newReadsOld, test.oldReadsNew, test.want)
		}
	}
}

func TestEmptyListOfAnUnrelatedTypeIsAMiss(t *testing.T) {
	if read[[]item](t, []oldUser{}) == hit {
		t.Error("no users were read as no items")
	}
}

func TestOmittedZeroIsNotANilPointer(t *testing.T) {
	if read[optionally[*int]](t, optionally[int]{}) == hit {
		t.Error("0 was read as nil")
	}
}

func TestListIsThatOfEarlierReleases(t *testing.T) {
	got := string(shape[[]newUser]().AppendOmitted(encode(t, []newUser{{}, {}}))) + string(shape[*oldUser]().AppendOmitted([]byte("null")))
	const want = `[{"ID":0},{"ID":0}]` + "\t \r\r\n \n\t\r\r\r\n\t\t \t\t\r\n\n\n   " + "null" + " \r\n \n\t\r\r\t  \r\r \r  \n \r\r\r  "
	if got != want {
		t.Errorf("the payloads are %q, want %q", got, want)
	}
}

func TestListIsEmptyOrBounded(t *testing.T) {
	full := encode(t, oldUser{Note: "x"})
	if got := shape[oldUser]().AppendOmitted(full); !bytes.Equal(got, full) {
		t.Errorf("a payload with every field became %q", got)
	}
	type link struct {
		Note string `json:",omitempty"`
		Next *link
	}
	var chain *link
	for range 1000 {
		chain = &link{Next: chain}
	}
	payload := encode(t, chain)
	if added := len(shape[link]().AppendOmitted(payload)) - len(payload); added != 256*12 {
		t.Errorf("the list has %d bytes, want %d", added, 256*12)
	}
}
