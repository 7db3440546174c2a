package valuediff

import (
	"fmt"
	"reflect"
)

// Difference is a place where a value changed. It holds names and types only,
// and no part of the value, so it is safe to log.
type Difference struct {
	// Path is made of Go field names, with [] for an element of a slice, an array
	// or a map, as in "Items[].Day". It is empty for the value as a whole.
	Path  string
	Type  reflect.Type // What was loaded there. For an interface, it is the type of the contents.
	Cause Cause
}

// Cause is the likely reason for a Difference. Most assume a codec that follows
// the rules of encoding/json.
type Cause int

// The causes. [Difference.String] explains each.
const (
	Changed         Cause = iota // The reason is not known.
	PromotedMethod               // An embedded field's marshaling method stands for the whole struct.
	OwnMethod                    // The type's own marshaling methods do not keep it.
	LostMethods                  // A type such as "type day time.Time" has none of the methods of time.Time.
	UnexportedState              // The type has only unexported fields.
	LostDigits                   // An integer in an interface came back as a float64 of another value.
	NumberType                   // A number in an interface came back as another type of number.
	DynamicType                  // An interface came back with another type in it, or with none.
	InvalidUTF8                  // A string or a map's key is not valid UTF-8.
	SkippedField                 // The field is tagged `json:"-"`.
	NameConflict                 // Another field has the same JSON name.
	NilPointer                   // A pointer to an empty value came back nil.
	BecameNull                   // Empty raw JSON came back as the text null.
	MapKeys                      // A map came back with other keys.
)

// String says in whole sentences what changed, why, and what to do about it.
func (d Difference) String() string {
	place := "The value"
	if d.Path != "" {
		place += " at " + d.Path
	}
	return fmt.Sprintf("%s, of type %v, is not the same after the codec has encoded and decoded it. %s", place, d.Type, d.Cause.advice())
}

func (c Cause) advice() string {
	switch c {
	case PromotedMethod:
		return "Its struct embeds a type with a MarshalJSON or MarshalText method, which encodes the embedded field alone. Give the embedded field a name."
	case OwnMethod:
		return "The marshaling methods of the type, or of the struct that holds it, do not keep it. Make them keep it, or cache a type without those methods."
	case LostMethods:
		return "A type that is defined from time.Time does not inherit its methods. Use time.Time, or add MarshalText and UnmarshalText methods."
	case UnexportedState:
		return "The type has only unexported fields. Export them, or add MarshalText and UnmarshalText methods, and do not embed the type."
	case LostDigits:
		return "An integer in an interface comes back as a float64, which cannot hold all of its digits. Use a field of an integer type, or json.RawMessage."
	case NumberType:
		return "A number in an interface comes back as another type, which is float64 with JSON, so a type assertion on it fails. Use a field of a numeric type, or store a float64."
	case DynamicType:
		return "An interface does not keep the type of what it holds. Use a field of a concrete type, or json.RawMessage."
	case InvalidUTF8:
		return "It has text that is not valid UTF-8, and JSON replaces such bytes with U+FFFD. Convert the text to UTF-8, or use []byte."
	case SkippedField:
		return `The field is tagged json:"-", so it comes back empty. Remove the tag, leave the field empty in the loader, or set Config.Codec.`
	case NameConflict:
		return "Another field has the same JSON name, so this one is left out. Give each its own name with a json tag."
	case NilPointer:
		return "It points to a value that is encoded as null or left out, so it comes back nil. Use a nil pointer there, or a field that is not a pointer."
	case BecameNull:
		return "It is empty, as for an SQL NULL, and comes back as the four bytes null. Tag the field omitempty, or use a pointer."
	case MapKeys:
		return "The map comes back with other keys. Use keys that the codec keeps, such as strings or integers."
	default:
		return "Change the type, or set Config.Codec to a codec that keeps it."
	}
}
