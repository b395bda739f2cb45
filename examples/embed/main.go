// Command embed serves a model from inside another program:
//
//	go run ./examples/embed HuggingFaceTB/SmolLM2-135M-Instruct
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"

	"github.com/penstock-llm/penstock/server"
)

func main() {
	device := flag.String("device", "auto", "auto, cpu or cuda")
	address := flag.String("http", "127.0.0.1:8080", "where to serve HTTP")
	flag.Parse()

	ctx := context.Background()
	s := server.New(server.Options{})
	check(s.Open(ctx, server.OpenOptions{Model: flag.Arg(0), Device: *device, Quantize: "int8", Progress: os.Stderr}))

	// The program itself can call the model, with no socket.
	reply, err := s.Predict(ctx, []byte(`{"instances": ["Once upon a time"], "parameters": {"max_output_tokens": 8, "temperature": 0}}`))
	check(err)
	fmt.Printf("%s\n", reply)

	interrupted, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	httpListener, httpErr := net.Listen("tcp", *address)
	grpcListener, grpcErr := net.Listen("tcp", "127.0.0.1:0")
	check(errors.Join(httpErr, grpcErr))
	fmt.Printf("http://%s\n", httpListener.Addr())
	go func() { check(s.Serve(httpListener, grpcListener)) }()

	<-interrupted.Done()
	check(s.Shutdown(ctx)) // lets accepted requests finish, and releases the model
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
