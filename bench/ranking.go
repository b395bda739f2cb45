package bench

import (
	"context"
	"errors"
	"fmt"

	"github.com/penstock-llm/penstock/internal/fleet/client"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// unranked is the failure of a reply that no reward model chose. It cost no scoring, so its time would be too good.
var unranked = &client.Failure{Cause: "unranked", Detail: "no reward model chose the reply"}

func isRanked(reply client.Reply) bool {
	return reply.Prediction != nil && reply.Prediction.Reward != nil
}

// checkRanking sends one short request, so that a server which can't rank is refused before the first level.
func checkRanking(ctx context.Context, c *client.Client, w Workload) error {
	if client.IsOpenAI(c.Route) {
		return errors.New("a ranked workload can't use the OpenAI route, where the client asks for every sample; " +
			"give a predict URL or a grpc:// one, or use the workload turns")
	}
	short := Workload{InputTokens: w.InputTokens, OutputTokens: 1, BestOf: 2}
	reply := c.Send(ctx, requestFor(&penstockv1.Instance{Text: new("Hello")}, short.parameters()))
	switch {
	case reply.Failure != nil:
		return fmt.Errorf("the first request, which checks that replies are ranked, failed with %w", reply.Failure)
	case !isRanked(reply):
		return fmt.Errorf("%s does not rank its replies with a reward model; serve it with --reward-model or --reward-url, or use the workload turns", c.URL)
	}
	return nil
}
