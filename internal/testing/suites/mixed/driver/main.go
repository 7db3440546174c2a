// Command driver runs one cache and does what a test tells it to. It reads one
// protocol.Request from each line of its input, and answers with one
// protocol.Reply.
//
// The same source is built against the earlier release and against the working
// tree, so it may use only the public API that both have.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
)

// handler carries out a request for a cache of any key and value type.
type handler func(protocol.Request) (protocol.Reply, error)

func main() {
	if err := serve(os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// serve answers requests until its input ends. The first one must be an Open.
func serve(input io.Reader, output io.Writer) error {
	var handle handler
	requests, replies := json.NewDecoder(input), json.NewEncoder(output)
	for {
		var request protocol.Request
		if err := requests.Decode(&request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}

		var reply protocol.Reply
		var err error
		switch open := kinds[request.Options.Kind]; {
		case handle != nil:
			reply, err = handle(request)
		case request.Op == protocol.Open && open != nil:
			handle, err = open(request)
		default:
			err = fmt.Errorf("the first request is %s of kind %q, want Open of a kind in kinds.go", request.Op, request.Options.Kind)
		}
		if err != nil {
			reply.Error = err.Error()
		}
		if err := replies.Encode(reply); err != nil {
			return err
		}
	}
}
