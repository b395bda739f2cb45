package main

import (
	"slices"
	"strings"
)

// kserveFlags are the arguments that KServe's runtimes give a container, beside --http_port and --grpc_port.
type kserveFlags struct {
	ModelName string `name:"model_name" placeholder:"NAME" help:"KServe's spelling of --name; it becomes the main name."`
	ModelDir  string `name:"model_dir" placeholder:"FOLDER" help:"KServe's spelling of MODEL, used when neither MODEL nor a submission names one."`
}

// impliesServe is true of a command line that starts with one of those flags: a container's
// arguments replace its default command.
func impliesServe(args []string) bool {
	flag, _, _ := strings.Cut(args[0], "=")
	return slices.Contains([]string{"--model_name", "--model_dir", "--http_port", "--grpc_port"}, flag)
}
