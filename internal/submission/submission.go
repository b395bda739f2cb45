// Package submission reads the YAML or JSON file that describes a served model.
//
// A key that is absent or null leaves its field nil, which differs from zero. The exceptions are
// strings that can't be empty, and sections, whose own fields are then unset.
package submission

import (
	"fmt"
	"time"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/kernels"
)

// Submission is the whole file. A field's tag "yaml" gives its key, "least" a number's minimum, and "blank" whether a
// key with nothing after it, as an unset variable in a template leaves one, may count as null.
type Submission struct {
	Name    string   `yaml:"name"`
	Aliases []string `yaml:"aliases"`
	// Model and RewardModel are absolute if the file names a folder.
	Model                string  `yaml:"model"`
	Quantize             Profile `yaml:"quantize"`
	RewardModel          string  `yaml:"reward_model"`
	RewardQuantize       Profile `yaml:"reward_quantize"`
	RewardURL            string  `yaml:"reward_url"`
	RewardLabel          Literal `yaml:"reward_label"`
	RewardMaxInputTokens *int64  `yaml:"reward_max_input_tokens" least:"1"`

	RewardInput formatter.Reading `yaml:"reward_input"`
	// Rewards replaces the reward_ keys. [Submission.SharedScorers] gives either as a list.
	Rewards []Reward `yaml:"rewards"`
	// FallbackReply stands in for a reply whose candidates were all vetoed.
	FallbackReply string `yaml:"fallback_reply"`

	GenerationParams params.Generation `yaml:"generation_params"`
	Formatter        Formatter         `yaml:"formatter"`
	RewardFormatter  Formatter         `yaml:"reward_formatter"`
	// Variants divide the users among them. [Submission.As] gives one's settings.
	Variants map[string]Variant `yaml:"variants"`

	Deploy Deploy `yaml:"deploy"`
	Gates  Gates  `yaml:"gates"`
}

// Formatter holds the settings that differ from [formatter.DefaultConfig].
type Formatter struct {
	MemoryTemplate    *Template `yaml:"memory_template"`
	PromptTemplate    *Template `yaml:"prompt_template"`
	BotTemplate       *Template `yaml:"bot_template"`
	UserTemplate      *Template `yaml:"user_template"`
	SystemTemplate    *Template `yaml:"system_template"`
	ResponseTemplate  *Template `yaml:"response_template"`
	KeepPrompt        *bool     `yaml:"keep_prompt"`
	TruncateByMessage *bool     `yaml:"truncate_by_message"`
	TruncationStep    *int64    `yaml:"truncation_step" least:"0"`
}

// Template is text whose placeholders have been checked.
type Template string

// Config fills in the defaults.
func (f Formatter) Config() formatter.Config { return f.Over(formatter.DefaultConfig()) }

// Over fills what f leaves unset from c.
func (f Formatter) Over(c formatter.Config) formatter.Config {
	override := func(text *string, t *Template) {
		if t != nil {
			*text, c.Custom = string(*t), true
		}
	}
	override(&c.MemoryTemplate, f.MemoryTemplate)
	override(&c.PromptTemplate, f.PromptTemplate)
	override(&c.BotTemplate, f.BotTemplate)
	override(&c.UserTemplate, f.UserTemplate)
	override(&c.SystemTemplate, f.SystemTemplate)
	override(&c.ResponseTemplate, f.ResponseTemplate)
	c.KeepPrompt = params.Or(f.KeepPrompt, c.KeepPrompt)
	c.TruncateByMessage = params.Or(f.TruncateByMessage, c.TruncateByMessage)
	if f.TruncationStep != nil {
		c.TruncationStep = new(int(*f.TruncationStep))
	}
	return c
}

// Deploy says how the model runs on a cluster. Within Kubernetes' own objects, keys are spelled as
// in a pod.
type Deploy struct {
	Namespace        string             `yaml:"namespace"`
	Image            string             `yaml:"image"`
	Storage          string             `yaml:"storage"`
	GPUs             *int               `yaml:"gpus" least:"0"`
	MinReplicas      *int               `yaml:"min_replicas" least:"0"`
	MaxReplicas      *int               `yaml:"max_replicas" least:"1"`
	ServeArgs        []Literal          `yaml:"serve_args"`
	Resources        Resources          `yaml:"resources"`
	NodeSelector     map[string]Literal `yaml:"node_selector"`
	Tolerations      []Toleration       `yaml:"tolerations"`
	ServiceAccount   string             `yaml:"service_account"`
	EnvFrom          []EnvSource        `yaml:"env_from"`
	Env              []EnvVar           `yaml:"env"`
	Affinity         *Affinity          `yaml:"affinity"`
	ImagePullSecrets []PullSecret       `yaml:"image_pull_secrets"`
	Labels           map[string]Literal `yaml:"labels"`
	Annotations      map[string]Literal `yaml:"annotations"`
	// NoAuth lets the service answer callers who have no key.
	NoAuth bool `yaml:"no_auth"`
	// PrometheusURL makes the replicas follow the queue: one for each QueueDepth waiting requests,
	// or for each RunningRequests running ones if that is more.
	PrometheusURL   string `yaml:"prometheus_url"`
	QueueDepth      *int   `yaml:"queue_depth" least:"1"`
	RunningRequests *int   `yaml:"running_requests" least:"1"`
	// Gateway gives the service a route, which a canary needs.
	Gateway *Gateway `yaml:"gateway"`
}

// Gateway names a Gateway of Kubernetes' Gateway API, and the requests that the service takes from it.
type Gateway struct {
	Name      string   `yaml:"name"`
	Namespace string   `yaml:"namespace"`
	Listener  string   `yaml:"listener"`
	Hostnames []string `yaml:"hostnames"`
}

// Literal is text that may look like a number or a boolean, kept as it was written.
type Literal string

// Resources holds quantities, such as 4 or 16Gi, by resource name.
type Resources struct {
	Requests map[string]Literal `yaml:"requests"`
	Limits   map[string]Literal `yaml:"limits"`
}

// Toleration lets a pod run on tainted nodes.
type Toleration struct {
	Key               string  `yaml:"key"`
	Operator          string  `yaml:"operator"`
	Value             Literal `yaml:"value"`
	Effect            string  `yaml:"effect"`
	TolerationSeconds *int64  `yaml:"tolerationSeconds"`
}

// EnvSource is an entry of a container's envFrom.
type EnvSource struct {
	Prefix       string     `yaml:"prefix"`
	ConfigMapRef *Reference `yaml:"configMapRef"`
	SecretRef    *Reference `yaml:"secretRef"`
}

// Reference names a ConfigMap or a Secret.
type Reference struct {
	Name     string `yaml:"name"`
	Optional *bool  `yaml:"optional"`
}

// EnvVar is an entry of a container's env.
type EnvVar struct {
	Name      string        `yaml:"name"`
	Value     Literal       `yaml:"value"`
	ValueFrom *EnvVarSource `yaml:"valueFrom"`
}

// EnvVarSource has one of its fields set.
type EnvVarSource struct {
	SecretKeyRef     *KeyReference      `yaml:"secretKeyRef"`
	ConfigMapKeyRef  *KeyReference      `yaml:"configMapKeyRef"`
	FieldRef         map[string]Literal `yaml:"fieldRef"`
	ResourceFieldRef map[string]Literal `yaml:"resourceFieldRef"`
}

// KeyReference names an entry of a ConfigMap or a Secret.
type KeyReference struct {
	Name     string `yaml:"name"`
	Key      string `yaml:"key"`
	Optional *bool  `yaml:"optional"`
}

// Affinity is a pod's. The API server checks what its parts hold.
type Affinity struct {
	NodeAffinity    map[string]any `yaml:"nodeAffinity"`
	PodAffinity     map[string]any `yaml:"podAffinity"`
	PodAntiAffinity map[string]any `yaml:"podAntiAffinity"`
}

// PullSecret names a Secret that holds a registry's password.
type PullSecret struct {
	Name string `yaml:"name"`
}

// Gates are what a candidate must achieve before it goes live.
type Gates struct {
	MinThroughput *float64       `yaml:"min_throughput" least:"0"` // requests a second
	LatencyTarget *time.Duration `yaml:"latency_target"`
	Samples       *int           `yaml:"samples" least:"1"` // at each level of load

	Judge string `yaml:"judge"` // the URL of a classifier
	// Conversations is absolute.
	Conversations      string   `yaml:"conversations"`
	MinPassRate        *float64 `yaml:"min_pass_rate" least:"0"`
	JudgeLabel         Literal  `yaml:"judge_label"` // a name or a number
	JudgeThreshold     *float64 `yaml:"judge_threshold"`
	JudgeLowerIsBetter *bool    `yaml:"judge_lower_is_better"`

	JudgeInput formatter.Reading `yaml:"judge_input"`
}

// Profile names the format that a model's weights are converted to. Empty is none.
type Profile string

// Format is [kernels.AsStored] for none.
func (p Profile) Format() kernels.Format {
	for _, format := range []kernels.Format{kernels.Int8, kernels.FP8, kernels.Int4} {
		if format.String() == string(p) {
			return format
		}
	}
	return kernels.AsStored
}

// Validate gives an error that continues a sentence that starts with the key or the flag.
func (p Profile) Validate() error {
	if p != "" && string(p) != p.Format().String() {
		return fmt.Errorf("must be none, int8, fp8 or int4, not %q", p)
	}
	return nil
}
