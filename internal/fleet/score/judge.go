package score

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// judge scores replies, on a penstock's own routes or on /classify.
type judge interface {
	// score has it read a reply to a conversation.
	score(ctx context.Context, c *penstockv1.Instance, reply string) (*verdict, error)
	// describe fills in what the scores depend on, as [servers.inputs] gives it twice.
	describe(in, unversioned *inputs)
}

// penstockJudge is a judge on the predict route, or on gRPC.
type penstockJudge struct {
	*remote
	labels                   int
	rule                     Rule
	rewardLabel, rewardInput *string // to send with each request, or nil for the server's own
}

// CheckJudge says, before there is a model to score, whether [Run] would refuse the judge.
func CheckJudge(ctx context.Context, o Options) error {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	_, _, err := connectJudge(ctx, o)
	return err
}

func connectJudge(ctx context.Context, o Options) (j judge, rule Rule, err error) {
	if err := o.JudgeInput.Check(); err != nil {
		return nil, rule, fmt.Errorf("--judge-input %w", err)
	}
	connect := connectPenstockJudge
	if reward.IsClassify(o.Judge.URL) {
		connect = connectClassifyJudge
	}
	if j, rule, err = connect(ctx, o); err != nil {
		return nil, rule, err
	}
	if rule.LowerIsBetter = o.LowerIsBetter; rule.probability {
		rule.Threshold = 0.5
	}
	if t := o.Threshold; t != nil {
		if rule.Threshold = *t; rule.probability && (*t < 0 || *t > 1) {
			return nil, rule, fmt.Errorf("the judge's score is a probability, so the threshold must be from 0 to 1, not %g", *t)
		}
	}
	return j, rule, nil
}

func connectPenstockJudge(ctx context.Context, o Options) (judge, Rule, error) {
	r, err := connect(ctx, roleJudge, o.Judge, o)
	if err != nil {
		return nil, Rule{}, err
	}
	j := &penstockJudge{remote: r, labels: len(r.probed.GetLogits())}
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
	if err == nil && o.JudgeInput != "" {
		err = j.chooseInput(ctx, string(o.JudgeInput))
	}
	return j, j.rule, err
}

func (j *penstockJudge) chooseInput(ctx context.Context, input string) error {
	request := probeRequest()
	j.rewardInput, request.RewardInput = &input, &input
	_, err := j.predict(ctx, request)
	if isRefusal(err) {
		return fmt.Errorf("%w; upgrade its penstock, or do without --judge-input and gates.judge_input", err)
	}
	return err
}

func (j *penstockJudge) describe(in, unversioned *inputs) {
	in.Judge, unversioned.Judge = j.identity(), j.unversioned()
	// A file without versions has scores that are a softmax, so it matches only a judge whose labels' values add up to 1.
	total := 0.0
	for _, value := range j.probed.GetLabels() {
		total += value
	}
	if in.JudgeLabel != nil && math.Abs(total-1) < 1e-6 {
		unversioned.JudgeLabelName = ""
	}
}

// chooseLabel has the server interpret the label, and finds which one it chose by matching the score.
func (j *penstockJudge) chooseLabel(ctx context.Context, label string) (err error) {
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

func (j *penstockJudge) refuse(label string) error {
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
func (j *penstockJudge) score(ctx context.Context, c *penstockv1.Instance, reply string) (*verdict, error) {
	answered := withHistory(c, append(slices.Clip(c.GetChatHistory()), &penstockv1.Turn{Sender: c.GetBotName(), Message: reply}))
	request := &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{answered}, RewardLabel: j.rewardLabel, RewardInput: j.rewardInput}
	prediction, err := j.predict(ctx, request)
	// Truncation is asked for only after a refusal, since it would override a smaller limit of the judge's own.
	if isRefusal(err) && j.card.Context > 0 {
		request.Parameters = &penstockv1.Parameters{MaxInputTokens: new(int64(j.card.Context))}
		prediction, err = j.predict(ctx, request)
	}
	if err != nil {
		return nil, err
	}
	v := &verdict{Reply: reply, Score: prediction.GetScore(), PartlyRead: prediction.GetPartlyRead()}
	switch logits := len(prediction.GetLogits()); {
	case logits != j.labels:
		return nil, fmt.Errorf("the judge at %s gave %d logits, but at first %d", j.client.URL, logits, j.labels)
	case prediction.Score == nil:
		return nil, fmt.Errorf("the judge at %s gave no score", j.client.URL)
	case prediction.GetTruncatedTokens() == 0 || v.PartlyRead:
		return v, nil
	}
	// The input was truncated. An earlier release shows whether that cut the reply only in a candidate's details.
	answered.ChatHistory, answered.Candidates = c.GetChatHistory(), []string{reply}
	request.Parameters = cmp.Or(request.Parameters, &penstockv1.Parameters{})
	request.Parameters.Details = new(true)
	prediction, err = j.predict(ctx, request)
	v.PartlyRead = slices.ContainsFunc(prediction.GetCandidates(), func(c *penstockv1.Candidate) bool { return reward.PartlyRead(c, reply) })
	return v, err
}

func isRefusal(err error) bool {
	failure, ok := errors.AsType[*client.Failure](err)
	return ok && failure.Permanent
}
