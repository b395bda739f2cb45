package score

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/internal/fleet/client"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

type judge struct {
	*remote
	labels      int
	rule        Rule
	rewardLabel *string // to send with each request, or nil for the server's own
}

// CheckJudge says, before there is a model to score, whether [Run] would refuse the judge.
func CheckJudge(ctx context.Context, o Options) error {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	_, err := connectJudge(ctx, o)
	return err
}

func connectJudge(ctx context.Context, o Options) (j judge, _ error) {
	r, err := connect(ctx, roleJudge, o.Judge, o)
	if err != nil {
		return j, err
	}
	j = judge{remote: r, labels: len(r.probed.GetLogits()), rule: Rule{LowerIsBetter: o.LowerIsBetter}}
	switch label := strings.TrimSpace(o.JudgeLabel); {
	case j.labels == 0:
		err = fmt.Errorf("the judge at %s generates text; serve a sequence classifier there", r.client.URL)
	case j.labels == 1 && (label == "" || label == "0"):
		// The only logit is the score.
	case j.labels > 1 && len(r.probed.GetLabels()) == 0:
		err = fmt.Errorf("the judge at %s does not name its labels; upgrade its penstock", r.client.URL)
	default:
		err = j.chooseLabel(ctx, label)
	}
	if err != nil {
		return j, err
	}
	if j.rule.probability {
		j.rule.Threshold = 0.5
	}
	if t := o.Threshold; t != nil {
		if j.rule.Threshold = *t; j.rule.probability && (*t < 0 || *t > 1) {
			return j, fmt.Errorf("the judge's score is a probability, so the threshold must be from 0 to 1, not %g", *t)
		}
	}
	return j, nil
}

// chooseLabel has the server interpret the label, and finds which one it chose by matching the score.
func (j *judge) chooseLabel(ctx context.Context, label string) (err error) {
	if label != "" {
		j.rewardLabel = &label
		request := probeRequest()
		request.RewardLabel = j.rewardLabel
		chosen, err := j.predict(ctx, request)
		if isRefusal(err) {
			return j.refuse(label)
		} else if err != nil {
			return err
		}
		j.probed = chosen
	}
	p := j.probed
	if p.Score == nil {
		return j.refuse(label)
	}
	j.rule.probability = !slices.Contains(p.GetLogits(), p.GetScore())
	names := labelNames(p)
	matches := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return p.GetLabels()[name] != p.GetScore() })
	switch number, err := strconv.Atoi(label); {
	case j.labels == 1:
	case len(matches) == 1:
		j.rule.Label, j.rule.LabelName = new(slices.Index(names, matches[0])), matches[0]
	case err == nil && !slices.Contains(names, label):
		j.rule.Label = &number
	default:
		j.rule.LabelName = label
	}
	return nil
}

// labelNames orders a prediction's labels, which are a map, as its logits are. It pairs them by rank: the largest value
// belongs to the largest logit.
func labelNames(p *penstockv1.Prediction) []string {
	values, logits := p.GetLabels(), p.GetLogits()
	if len(values) != len(logits) {
		return slices.Sorted(maps.Keys(values))
	}
	ranked := slices.SortedFunc(maps.Keys(values), func(a, b string) int { return cmp.Or(cmp.Compare(values[a], values[b]), cmp.Compare(a, b)) })
	numbers, names := make([]int, len(logits)), make([]string, len(logits))
	for i := range numbers {
		numbers[i] = i
	}
	slices.SortStableFunc(numbers, func(a, b int) int { return cmp.Compare(logits[a], logits[b]) })
	for rank, number := range numbers {
		names[number] = ranked[rank]
	}
	return names
}

func (j judge) refuse(label string) error {
	labels := fmt.Sprintf("its labels are 0 to %d", j.labels-1)
	if names := labelNames(j.probed); len(names) > 0 {
		labels += fmt.Sprintf(", named %q", names)
	}
	if label == "" {
		return fmt.Errorf("say which of the judge's labels a good reply has, with --judge-label or gates.judge_label: %s", labels)
	}
	return fmt.Errorf("the judge has no label %q; %s", label, labels)
}

// score has the judge read the conversation with the reply as its last turn.
func (j judge) score(ctx context.Context, c *penstockv1.Instance, reply string) (*verdict, error) {
	answered := withHistory(c, append(slices.Clip(c.GetChatHistory()), &penstockv1.Turn{Sender: c.GetBotName(), Message: reply}))
	request := &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{answered}, RewardLabel: j.rewardLabel}
	prediction, err := j.predict(ctx, request)
	// Truncation is asked for only after a refusal, since it would override a smaller limit of the judge's own.
	if isRefusal(err) && j.card.Context > 0 {
		request.Parameters = &penstockv1.Parameters{MaxInputTokens: new(int64(j.card.Context))}
		prediction, err = j.predict(ctx, request)
	}
	if err != nil {
		return nil, err
	}
	v := &verdict{Reply: reply, Score: prediction.GetScore()}
	switch logits := len(prediction.GetLogits()); {
	case logits != j.labels:
		return nil, fmt.Errorf("the judge at %s gave %d logits, but at first %d", j.client.URL, logits, j.labels)
	case prediction.Score == nil:
		return nil, fmt.Errorf("the judge at %s gave no score", j.client.URL)
	case prediction.GetTruncatedTokens() == 0:
		return v, nil
	}
	// The input was truncated. The server says whether that cut the reply only if it is sent as a candidate.
	answered.ChatHistory, answered.Candidates = c.GetChatHistory(), []string{reply}
	prediction, err = j.predict(ctx, request)
	v.PartlyRead = slices.ContainsFunc(prediction.GetCandidates(), (*penstockv1.Candidate).GetPartlyRead)
	return v, err
}

func isRefusal(err error) bool {
	failure, ok := errors.AsType[*client.Failure](err)
	return ok && failure.Permanent
}
