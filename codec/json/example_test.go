package json_test

import (
	"fmt"

	"github.com/tiercache/tiercache/codec/json"
)

func ExampleNew() {
	type user struct {
		Name  string `json:"name"`
		Token string `json:"token,omitempty" cache:"-"`
	}
	codec := json.New[user]() // This goes in tiered.Config.Codec.
	stored, err := codec.Marshal(user{Name: "Ada", Token: "t0ps3cret"})
	fmt.Println(string(stored), err)
	// Output: {"name":"Ada"} <nil>
}
