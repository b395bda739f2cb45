package server

import "google.golang.org/grpc"

func (s *Server) addV2Routes(*routes) {}

func (s *Server) registerV2(*grpc.Server) {}
