package deploy

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
)

func TestTwoIndependentLabelsNeedAChoiceAsInThePod(t *testing.T) {
	dir := fixture.Classifier(t, "llama-2").Dir
	reward := &artifact{source: dir, scorers: []submission.Reward{{}}}
	if err := reward.readConfig(dir); err != nil {
		t.Fatal(err)
	}
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(config map[string]any) { config["problem_type"] = "multi_label_classification" })
	if err := reward.readConfig(dir); !strings.Contains(fmt.Sprint(err), "reward_label (or --reward-label) is needed") {
		t.Errorf("got %v", err)
	}
}
