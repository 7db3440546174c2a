package protobuf_test

import (
	"context"
	"fmt"
	"log"
	"time"

	pb "google.golang.org/protobuf/types/known/apipb"

	"github.com/tiercache/tiercache/codec/protobuf"
	"github.com/tiercache/tiercache/tiered"
)

func loadMethod(_ context.Context, name string) (*pb.Method, error) {
	return &pb.Method{Name: name}, nil
}

func ExampleNew() {
	methods, err := tiered.New(tiered.Config[string, *pb.Method]{
		Name:  "methods",
		TTL:   time.Hour,
		Load:  loadMethod,
		Codec: protobuf.New[pb.Method](),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer methods.Close()

	method, err := methods.Get(context.Background(), "GetOrder")
	fmt.Println(method.GetName(), err)
	// Output: GetOrder <nil>
}
