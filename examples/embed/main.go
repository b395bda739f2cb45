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
	httpAddress := flag.String("http", "127.0.0.1:8080", "where to serve HTTP")
	grpcAddress := flag.String("grpc", "127.0.0.1:8081", "where to serve gRPC")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	s := server.New(server.Options{})
	err := s.Open(ctx, server.OpenOptions{Model: flag.Arg(0), Device: *device, Quantize: "int8", Progress: os.Stderr})
	if err == nil {
		err = serve(ctx, s, *httpAddress, *grpcAddress)
	}
	// Shutdown lets accepted requests finish, and then releases the model.
	if err := errors.Join(err, s.Shutdown(context.Background())); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, s *server.Server, httpAddress, grpcAddress string) error {
	// The program itself can call the model, with no socket.
	reply, err := s.Predict(ctx, []byte(`{"instances": ["Once upon a time"], "parameters": {"max_output_tokens": 8, "temperature": 0}}`))
	if err != nil {
		return err
	}
	fmt.Printf("%s\n", reply)

	httpListener, httpErr := net.Listen("tcp", httpAddress)
	grpcListener, grpcErr := net.Listen("tcp", grpcAddress)
	if err := errors.Join(httpErr, grpcErr); err != nil {
		return err
	}
	fmt.Printf("http://%s\n", httpListener.Addr())
	failed := make(chan error, 1)
	go func() { failed <- s.Serve(httpListener, grpcListener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}
