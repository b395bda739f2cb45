package bench

import (
	"github.com/penstock-llm/penstock/internal/text/conversations"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// ReadConversations reads a JSONL file, or a JSON array. Each entry is a conversation as the predict
// route takes it, or else has OpenAI's "messages". Other keys are ignored.
func ReadConversations(path string) (instances []*penstockv1.Instance, err error) {
	all, err := conversations.Read(path)
	for _, c := range all {
		instances = append(instances, c.Instance)
	}
	return instances, err
}
