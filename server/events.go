package server

import "net/http"

// A server-sent event is one line of JSON between these.
const (
	eventStart = "data: "
	eventEnd   = "\n\n"
)

// writeEvents sends server-sent events in one write, after the stream's headers if they are due.
func writeEvents(w http.ResponseWriter, c *call, events []byte) error {
	if !c.streaming {
		c.streaming = true
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Cache-Control", "no-cache")
		w.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
		w.WriteHeader(http.StatusOK)
	}
	if _, err := w.Write(events); err != nil {
		return cancelled(err)
	}
	return cancelled(http.NewResponseController(w).Flush())
}
